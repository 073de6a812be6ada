"""The Gaussian kernel's expectations under a two-parameter law, censored or truncated by row.

A law is the density of u, the value or its logarithm or logit, which peaks at the location ``a``.
Each integral runs over just the stretch where both it and the kernel count, so that the law may
be any number of bandwidths wide. Everything but ``cross`` is a smooth function of ``a``, and is
interpolated between knots when the rows differ in nothing else.
"""

import numpy as np

from pymc_postbayes._numerics.elementary import exp, inlined, log1p, vectorized

# The parameter b is the scale of u, or the gamma law's shape, or the beta law's precision.
NORMAL, LOGISTIC, LOG_NORMAL, WEIBULL, GAMMA, BETA = range(6)

_REACH = 5.5  # the kernel is below 3e-7 from here on
_KNOTS_A_WIDTH = 5.0
# A profile holds four numbers, each followed by its derivatives in a and b.
_LOG_MASS, _BELOW, _ABOVE, _OWN = 0, 3, 6, 9


@inlined
def _point(family: int, u: float, a: float, b: float) -> tuple[float, float, float, float]:
    """The value at u, the log-density less its peak, and that one's derivatives in a and b."""
    if family == BETA:
        chance, gap = 1.0 / (1.0 + exp(-a)), min(u - a, 600.0)
        rise = log1p(max(chance * (exp(gap) - 1.0), -1.0 + 1e-15)) + (u - a - gap)
        shape = chance * (u - a) - rise
        return 1.0 / (1.0 + exp(-u)), b * shape, b * chance * (1.0 - chance) * (u - a), shape
    x = u if family in (NORMAL, LOGISTIC) else exp(min(u, 300.0))
    if family == GAMMA:
        excess = exp(min(u - a, 300.0)) - 1.0
        return x, b * (u - a - excess), b * excess, u - a - excess
    z = (u - a) * (1.0 / b)
    if family == WEIBULL:
        slope = exp(min(z, 300.0)) - 1.0
        log = z - slope
    elif family == LOGISTIC:
        tail = exp(-abs(z))
        log, slope = -abs(z) - 2.0 * log1p(tail), np.sign(z) * (1.0 - tail) / (1.0 + tail)
    else:
        log, slope = -0.5 * z * z, z
    return x, log, slope * (1.0 / b), slope * z * (1.0 / b)


@inlined
def _link(family: int, x: float) -> float:
    if family in (NORMAL, LOGISTIC):
        return x
    if x <= 0.0:
        return -np.inf
    if family == BETA:
        return np.log(x / (1.0 - x)) if x < 1.0 else np.inf
    return np.log(x)


@inlined
def _width(family: int, a: float, b: float) -> float:
    """The scale of u near its peak."""
    if family == BETA:
        return min(np.sqrt((2.0 + exp(a) + exp(-a)) / b), 2.5)
    if family == GAMMA:
        return min(1.0 / np.sqrt(b), 2.5)
    return 1.5 * b if family == LOGISTIC else b


@inlined
def _squash(z: float) -> float:
    """The inverse of t / (1 - t^2)."""
    z = min(max(z, -1e100), 1e100)
    return 2.0 * z / (1.0 + np.sqrt(1.0 + 4.0 * z * z))


@inlined
def _fill(
    family: int,
    law: tuple[float, float, float],
    frame: tuple[float, float, float, float],
    rule: np.ndarray,
    atoms: np.ndarray,
) -> None:
    (a, b, log_mass), (centre, scale, middle, half) = law, frame
    for j in range(rule.shape[1]):
        t = middle + half * rule[0, j]
        inverse = 1.0 / max(1.0 - t * t, 1e-12)
        x, log, d_a, d_b = _point(family, centre + scale * t * inverse, a, b)
        mass = exp(log - log_mass) * rule[1, j] * (half * scale) * (1.0 + t * t) * inverse**2
        atoms[0, j], atoms[1, j], atoms[2, j], atoms[3, j] = x, mass, mass * d_a, mass * d_b


@vectorized
def _place(
    family: int,
    law: tuple[float, float, float],
    low: float,
    high: float,
    rule: np.ndarray,
    atoms: np.ndarray,
) -> None:
    """Fill ``atoms`` with values, masses and their derivatives, for u from ``low`` to ``high``."""
    a, b, _ = law
    centre, width = min(max(a, low), high), _width(family, a, b)
    # A stretch that lies in a thin tail holds its mass near the inner end.
    scale = 5.0 * width / (1.0 + 0.2 * abs(centre - a) / width)
    start, end = _squash((low - centre) / scale), _squash((high - centre) / scale)
    frame = centre, scale, 0.5 * (start + end), 0.5 * (end - start)
    # With the family a constant, each loop vectorises.
    if family == NORMAL:
        _fill(NORMAL, law, frame, rule, atoms)
    elif family == LOGISTIC:
        _fill(LOGISTIC, law, frame, rule, atoms)
    elif family == LOG_NORMAL:
        _fill(LOG_NORMAL, law, frame, rule, atoms)
    elif family == WEIBULL:
        _fill(WEIBULL, law, frame, rule, atoms)
    elif family == GAMMA:
        _fill(GAMMA, law, frame, rule, atoms)
    else:
        _fill(BETA, law, frame, rule, atoms)


@inlined
def _smoothed(atoms: np.ndarray, at: float, precision: float) -> tuple[float, float, float]:
    """The sums of the masses and their derivatives, each times the kernel at ``at``."""
    total = d_a = d_b = 0.0
    for j in range(atoms.shape[1]):
        kernel = exp(-0.5 * (precision * (atoms[0, j] - at)) ** 2)
        total += kernel * atoms[1, j]
        d_a += kernel * atoms[2, j]
        d_b += kernel * atoms[3, j]
    return total, d_a, d_b


@vectorized
def _cross(
    family: int,
    row: tuple[float, float, float, float],
    profile: np.ndarray,
    at: float,
    bandwidth: float,
    rule: np.ndarray,
    atoms: np.ndarray,
) -> tuple[float, float, float]:
    """E k(at, Y) and its derivatives."""
    a, b, lower, upper = row
    low = _link(family, max(lower, at - _REACH * bandwidth))
    high = _link(family, min(upper, at + _REACH * bandwidth))
    total = d_a = d_b = 0.0
    if low < high:
        _place(family, (a, b, profile[_LOG_MASS]), low, high, rule, atoms)
        total, d_a, d_b = _smoothed(atoms, at, 1.0 / bandwidth)
        d_a, d_b = d_a - total * profile[_LOG_MASS + 1], d_b - total * profile[_LOG_MASS + 2]
    for k, bound in ((_BELOW, lower), (_ABOVE, upper)):
        if profile[k]:
            kernel = exp(-0.5 * ((bound - at) / bandwidth) ** 2)
            total += kernel * profile[k]
            d_a, d_b = d_a + kernel * profile[k + 1], d_b + kernel * profile[k + 2]
    return total, d_a, d_b


@vectorized
def _profile(
    family: int,
    row: tuple[float, float, float, float],
    censored: bool,
    bandwidth: float,
    rule: np.ndarray,
    work: np.ndarray,
    profile: np.ndarray,
) -> None:
    """Fill in the normalising constant, the masses at the bounds, and ``own``."""
    a, b, lower, upper = row
    low, high, atoms, inner = _link(family, lower), _link(family, upper), work[0], work[1]
    peak = 0.0 if censored else _point(family, min(max(a, low), high), a, b)[1]
    for k in range(profile.size):
        profile[k] = 0.0
    for k, start, end in ((_BELOW, -np.inf, low), (_ABOVE, high, np.inf), (_LOG_MASS, low, high)):
        if start < end and (censored or k == _LOG_MASS):
            _place(family, (a, b, peak), start, end, rule, atoms)
            profile[k], profile[k + 1], profile[k + 2] = _smoothed(atoms, 0.0, 0.0)
    for k in range(3):
        profile[k] += profile[_BELOW + k] + profile[_ABOVE + k]
    mass = profile[0]
    mean_a, mean_b = profile[1] / mass, profile[2] / mass
    profile[0], profile[1], profile[2] = peak + np.log(mass), mean_a, mean_b
    for k in (_BELOW, _ABOVE):
        profile[k] /= mass
        profile[k + 1] = profile[k + 1] / mass - profile[k] * mean_a
        profile[k + 2] = profile[k + 2] / mass - profile[k] * mean_b

    for j in range(-2, rule.shape[1]):
        if j < 0:
            k, at = (_BELOW, lower) if j == -2 else (_ABOVE, upper)
            share, d_a, d_b = profile[k], profile[k + 1], profile[k + 2]
        else:
            at, share = atoms[0, j], atoms[1, j] / mass
            d_a, d_b = atoms[2, j] / mass - share * mean_a, atoms[3, j] / mass - share * mean_b
        if share > 1e-10:
            cross = _cross(family, row, profile, at, bandwidth, rule, inner)[0]
            profile[_OWN] += share * cross
            profile[_OWN + 1] += 2.0 * d_a * cross
            profile[_OWN + 2] += 2.0 * d_b * cross


@inlined
def _interpolate(knots: np.ndarray, place: float, profile: np.ndarray) -> None:
    """Lagrange's polynomial through the six knots around ``place``."""
    first = int(place) - 2
    t = place - first
    left, middle, right = t * (t - 1), (t - 2) * (t - 3), (t - 4) * (t - 5)
    w0, w1 = (1 - t) * middle * right / 120, t * middle * right / 24
    w2, w3 = left * (3 - t) * right / 12, left * (t - 2) * right / 12
    w4, w5 = left * middle * (5 - t) / 24, left * middle * (t - 4) / 120
    for k in range(_OWN + 3):
        profile[k] = (
            w0 * knots[first, k]
            + w1 * knots[first + 1, k]
            + w2 * knots[first + 2, k]
            + w3 * knots[first + 3, k]
            + w4 * knots[first + 4, k]
            + w5 * knots[first + 5, k]
        )


@vectorized
def window_scores(
    a: np.ndarray,
    b: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
    values: np.ndarray,
    bandwidth: float,
    family: int,
    censored: bool,
    rule: np.ndarray,
) -> tuple[np.ndarray, ...]:
    """``cross`` and ``own`` by row, then the derivatives of each in a and b.

    ``rule`` holds Gauss-Legendre nodes and their weights.
    """
    size = values.size
    cross, cross_a, cross_b = np.full(size, np.nan), np.zeros(size), np.zeros(size)
    own, own_a, own_b = np.full(size, np.nan), np.zeros(size), np.zeros(size)
    least, most, alike = np.inf, -np.inf, True
    for i in range(size):
        if not (abs(a[i]) < np.inf and 0.0 < b[i] < np.inf and lower[i] < upper[i]):
            return cross, own, cross_a, cross_b, own_a, own_b
        least, most = min(least, a[i]), max(most, a[i])
        alike &= abs(b[i] - b[0]) <= 1e-12 * b[0] and lower[i] == lower[0] and upper[i] == upper[0]

    # A profile changes as the law passes a bound, and as a link stretches it.
    step = np.inf if family in (NORMAL, LOGISTIC) else 0.7
    if _link(family, lower[0]) > -np.inf or _link(family, upper[0]) < np.inf or step == np.inf:
        step = min(step, _width(family, 0.0, b[0]))
    step /= _KNOTS_A_WIDTH
    origin = np.floor(least / step) - 3.0
    count = int(most / step - origin) + 5 if alike and most - least < size * step else 0
    knots, known = np.empty((count, _OWN + 3)), np.zeros(count, np.bool_)
    work, profile = np.empty((2, 4, rule.shape[1])), np.empty(_OWN + 3)
    atoms = work[1]
    for i in range(size):
        row = a[i], b[i], lower[i], upper[i]
        if count:
            place = a[i] / step - origin
            for k in range(int(place) - 2, int(place) + 4):
                if not known[k]:
                    known[k], knot = True, ((origin + k) * step, b[0], lower[0], upper[0])
                    _profile(family, knot, censored, bandwidth, rule, work, knots[k])
            _interpolate(knots, place, profile)
        else:
            _profile(family, row, censored, bandwidth, rule, work, profile)
        own[i], own_a[i], own_b[i] = profile[_OWN], profile[_OWN + 1], profile[_OWN + 2]
        cross[i], cross_a[i], cross_b[i] = _cross(
            family, row, profile, values[i], bandwidth, rule, atoms
        )
    return cross, own, cross_a, cross_b, own_a, own_b
