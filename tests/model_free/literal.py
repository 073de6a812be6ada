"""The published recursions, one step at a time with SciPy's functions: the tests' oracle.

Fong, Holmes and Walker (2023), section 4, and Fong and Yiu (2024), sections 3 and 6.
"""

import numpy as np
from scipy.special import ndtr, ndtri

LEVELS = np.arange(1, 200) / 200


def alpha(i):
    return (2 - 1 / i) / (i + 1)


def density(s, t, rho):
    """The Gaussian copula's density, at probits."""
    exponent = -(rho**2 * (s**2 + t**2) - 2 * rho * s * t) / (2 * (1 - rho**2))
    return np.exp(exponent) / np.sqrt(1 - rho**2)


def step(cdf, pdf, t, weight, rho, floor=0.0):
    """Update one column on the probit ``t``; also returns the copula's density."""
    s = ndtri(cdf.clip(1e-12, 1 - 1e-12))
    c, h = density(s, t, rho), ndtr((s - rho * t) / np.sqrt(1 - rho**2))
    return (
        (1 - weight) * cdf + weight * h.clip(floor, 1 - floor),
        pdf * (1 - weight + weight * c),
        c,
    )


def local(a, kernel):
    return a * kernel / (1 - a + a * kernel)


def standard(data, points):
    """The data and then the points, in the data's sds from their mean."""
    return (np.concatenate([data, points]) - data.mean(axis=0)) / data.std(axis=0)


def copula_fit(y, points, rho, x=None, at=None, rho_x=None, floor=1e-6):
    """Conditional CDFs, joint density and summed score, for tables ``y`` and ``points``."""
    z, n = standard(y, points), len(y)
    cdf, pdf, score = ndtr(z), np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi) / y.std(axis=0), 0.0
    places = np.empty((len(z), 0)) if x is None else standard(x, at)
    for i in range(n):
        score += np.log(pdf[i]).sum()
        weight = local(alpha(i + 1), density(places, places[i], rho_x or 0).prod(axis=1))
        for k, t in enumerate(ndtri(cdf[i])):
            cdf[:, k], pdf[:, k], c = step(cdf[:, k], pdf[:, k], t, weight, rho, floor)
            weight = local(weight, c)
    return cdf[n:], pdf[n:].prod(axis=1), score


def copula_draws(cdf, n, steps, rho, draws, rng, kernel=None):
    """Resample CDFs (points, columns); ``kernel`` holds each observed row's similarity."""
    cdf = np.tile(cdf, (draws, 1, 1))
    ratio, weights = np.ones_like(cdf), np.ones((steps, draws, 1))
    if kernel is not None:
        shares = rng.dirichlet(np.ones(n), draws)
        weights = np.transpose([rng.choice(kernel, steps, p=p) for p in shares])[..., None]
    for i, near in enumerate(weights, n + 1):
        weight = local(alpha(i), near)
        for k in range(cdf.shape[2]):
            t = rng.standard_normal((draws, 1))
            cdf[..., k], ratio[..., k], c = step(cdf[..., k], ratio[..., k], t, weight, rho)
            weight = local(weight, c)
    return cdf, ratio.prod(axis=2)


def class_step(q, r, label, weight, rho):
    both = np.minimum(q, r)
    b = np.where(label, both / (q * r), (q - both) / (q * (1 - r)))
    return (q * (1 - weight + weight * (1 - rho + rho * b))).clip(5e-5, 1 - 5e-5)


def class_fit(labels, x, at, rho, rho_x):
    """The chances of a 1 at the rows and then at ``at``, and the rows' kernel to all of those."""
    places = standard(x, at)
    kernel = density(places, places[: len(x), None], rho_x).prod(axis=2)
    q = np.full(len(places), 0.5)
    for i, label in enumerate(labels):
        q = class_step(q, q[i], label, local(alpha(i + 1), kernel[i]), rho)
    return q, kernel


def class_draws(q, kernel, steps, rho, draws, rng):
    q, n = np.tile(q, (draws, 1)), len(kernel)
    rows = np.transpose([rng.choice(n, steps, p=p) for p in rng.dirichlet(np.ones(n), draws)])
    for i, row in enumerate(rows, n + 1):
        r = q[np.arange(draws), row, None]
        q = class_step(q, r, rng.random(r.shape) < r, local(alpha(i), kernel[row]), rho)
    return q[:, n:]


def quantile_change(levels, v, i, rate, bandwidth):
    variance = bandwidth / np.sqrt(i)
    h = ndtr((ndtri(levels) - np.sqrt(1 - variance) * ndtri(v)) / np.sqrt(variance))
    return rate / (i + 1) * (levels - h)


def quantile_fit(y, rate, bandwidth, x=None):
    """Quantiles; or with a standardised ``x`` and ``y``, the intercepts and slopes."""
    design = np.ones((len(y), 1)) if x is None else np.column_stack([np.ones(len(y)), x])
    beta = np.zeros((design.shape[1], len(LEVELS)))
    low, high = np.quantile(y, [0.25, 0.75])
    beta[0] = y.min() + LEVELS * np.ptp(y) if x is None else low + (2 * LEVELS - 0.5) * (high - low)
    for i, (value, row) in enumerate(zip(y, design, strict=True), 1):
        v = np.mean(row @ beta <= value).clip(1e-6, 1 - 1e-6)
        beta += np.outer(row, quantile_change(LEVELS, v, i, rate, bandwidth))
        beta = np.sort(beta) if x is None else beta
    return beta


def newton_step(masses, kernel, i):
    posterior = masses * kernel / (masses * kernel).sum(axis=-1, keepdims=True)
    return (1 - alpha(i)) * masses + alpha(i) * posterior
