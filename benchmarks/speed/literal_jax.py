"""The published model-free recursions, step by step in compiled, single-precision JAX.

Each ``*_draw`` makes one posterior draw from 5,000 imputed values, as the authors' programs do.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logit, ndtr, ndtri
from scipy import optimize, special

from benchmarks.speed.harness import best

STEPS = 5000
LEVELS = np.arange(1, 200, dtype=np.float32) / 200


def seconds(draw, draws, timed_draws, *inputs):
    """The time of ``draws`` draws, from that of fewer; compilation is left out."""
    keys = jax.random.split(jax.random.key(0), timed_draws)
    run = jax.jit(lambda keys, *inputs: jax.vmap(lambda key: draw(key, *inputs))(keys))
    return best(lambda: jax.block_until_ready(run(keys, *inputs)), 2) * draws / timed_draws


def alpha(i):
    return (2 - 1 / i) / (i + 1)


def future(n):
    return n + 1.0 + jnp.arange(STEPS)


def log_copula(s, t, rho):
    variance = 1 - rho**2
    return -(rho**2 * (s**2 + t**2) - 2 * rho * s * t) / (2 * variance) - jnp.log(variance) / 2


def local(weight, log_kernel):
    return jax.nn.sigmoid(logit(weight) + log_kernel).clip(1e-5, 1 - 1e-5)


def probit(u):
    return ndtri(u.clip(1e-6, 1 - 1e-6))


def update(cdf, pdf, t, weight, rho):
    s = probit(cdf)
    moved = weight * jnp.exp(log_copula(s, t, rho))
    h, factor = ndtr((s - rho * t) / jnp.sqrt(1 - rho**2)), 1 - weight + moved
    return (1 - weight) * cdf + weight * h, pdf * factor, moved / factor


def bootstrap_rows(key, n):
    shares, picks = jax.random.split(key)
    return jax.random.choice(picks, n, (STEPS,), p=jax.random.dirichlet(shares, jnp.ones(n)))


def density_draw(key, cdf, n, rho, log_kernel=None):
    """``cdf`` is (columns, points); ``log_kernel`` holds the rows' similarity to one place."""
    scores, rows = jax.random.split(key)
    weights = alpha(future(n))
    if log_kernel is not None:
        weights = local(weights, log_kernel[bootstrap_rows(rows, len(log_kernel))])

    def step(state, inputs):
        (weight, t), columns = inputs, []
        for k, column in enumerate(state):
            *column, weight = update(*column, t[k], weight, rho)
            columns.append(column)
        return columns, None

    inputs = weights, jax.random.normal(scores, (STEPS, len(cdf)))
    return jax.lax.scan(step, [[u, jnp.ones_like(u)] for u in cdf], inputs)[0]


def class_draw(key, chances, log_kernel, rho):
    labels, rows = jax.random.split(key)

    def step(q, inputs):
        i, row, uniform = inputs
        r, weight = q[row], rho * local(alpha(i), log_kernel[row])
        both = jnp.minimum(q, r)
        target = jnp.where(uniform < r, both / r, (q - both) / (1 - r))
        return (q + weight * (target - q)).clip(5e-5, 1 - 5e-5), None

    n = len(chances)
    inputs = future(n), bootstrap_rows(rows, n), jax.random.uniform(labels, (STEPS,))
    return jax.lax.scan(step, chances, inputs)[0]


def quantile_draw(key, beta, n, rate, bandwidth, design=None):
    scores, rows = jax.random.split(key)
    x = jnp.ones((STEPS, 1)) if design is None else design[bootstrap_rows(rows, len(design))]
    probits = special.ndtri(LEVELS)

    def step(beta, inputs):
        i, t, row = inputs
        variance = bandwidth / jnp.sqrt(i)
        h = ndtr((probits - jnp.sqrt(1 - variance) * t) / jnp.sqrt(variance))
        return beta + rate / (i + 1) * row[:, None] * (LEVELS - h), None

    return jax.lax.scan(step, beta, (future(n), jax.random.normal(scores, (STEPS,)), x))[0]


def newton_draw(key, masses, atoms, n):
    picks, noises = jax.random.split(key)

    def step(masses, inputs):
        i, uniform, noise = inputs
        value = atoms[jnp.sum(jnp.cumsum(masses)[:-1] < uniform)] + noise
        joint = masses * jnp.exp(-0.5 * (value - atoms) ** 2)
        return masses + alpha(i) * (joint / joint.sum() - masses), None

    inputs = future(n), jax.random.uniform(picks, (STEPS,)), jax.random.normal(noises, (STEPS,))
    return jax.lax.scan(step, masses, inputs)[0]


def score(logits, y, x):
    """Minus the mean prequential score of standardised rows, one order in each row of ``y``."""
    rho = jax.nn.sigmoid(logits)

    def one_order(y, x):
        def step(state, i):
            weight = alpha(i + 1.0)
            if x.shape[1]:
                weight = local(weight, log_copula(x, x[i], rho[1:]).sum(axis=1))
            return update(*state, probit(state[0][i]), weight, rho[0])[:2], jnp.log(state[1][i])

        return jax.lax.scan(step, (ndtr(y), jnp.ones_like(y)), jnp.arange(len(y)))[1]

    return -jax.vmap(one_order)(y, x).mean()


def fitter(y, x):
    """A compiled search for the bandwidths, by SLSQP over ten orders."""
    orders = np.array([np.random.default_rng(k).permutation(len(y)) for k in range(10)])
    start, data = np.full(1 + x.shape[1], special.logit(0.8)), (y[orders], x[orders])
    compiled = jax.jit(jax.value_and_grad(score)).lower(start, *data).compile()

    def objective(logits):
        value, gradient = compiled(logits, *data)
        return float(value), np.array(gradient, float)

    return lambda: optimize.minimize(objective, start, jac=True, method="SLSQP", tol=1e-4)
