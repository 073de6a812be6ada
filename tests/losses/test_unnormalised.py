"""KSD and the discrete Fisher divergence against their published formulas."""

import itertools

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import optimize, stats

import pymc_postbayes as pb
from tests.losses.probe import THETA, Probe, differences

# A log-density of rows, and its gradient in them. The first two are exponential families.
DENSITIES = {
    "gaussian": (
        lambda x, a, b: a * x.sum(-1) - 0.5 * b * (x**2).sum(-1) - 0.1 * x.sum(-1) ** 2,
        lambda x, a, b: a - b * x - 0.2 * x.sum(-1, keepdims=True),
    ),
    "quartic": (
        lambda x, a, b: (a * pt.tanh(x) - b * x**4).sum(-1),
        lambda x, a, b: a / np.cosh(x) ** 2 - 4 * b * x**3,
    ),
    "rippled": (
        lambda x, a, b: (pt.cos(40 * a * x) - b * x**2).sum(-1),
        lambda x, a, b: -40 * a * np.sin(40 * a * x) - 2 * b * x,
    ),
}


def vector_rows(logp, shape, **options):
    """PyMC reads the length of a row off a parameter, so there is one for that alone."""
    return pm.CustomDist.dist(
        THETA,
        np.zeros(shape[1]),
        logp=lambda x, theta, _: logp(x, theta.ravel()[0], theta.ravel()[1]),
        signature="(p),(d)->(d)",
        size=shape[0],
        **options,
    )


def stein_sum(x, scores, m, dm):
    """n D for the kernel m(x) m(x') (1 + |x - x'|^2)^(-1/2), term by term."""
    gaps = x[:, None] - x
    k = (1 + (gaps**2).sum(-1, keepdims=True)) ** -0.5
    dk, ddk = -gaps * k**3, k**3 - 3 * gaps**2 * k**5
    m1, m2, dm1, dm2 = m[:, None, None], m[None, :, None], dm[:, None], dm[None]
    first, second = m2 * (dm1 * k + m1 * dk), m1 * (dm2 * k - m2 * dk)
    both = dm1 * dm2 * k - dm1 * m2 * dk + m1 * dm2 * dk + m1 * m2 * ddk
    h = scores[:, None] * scores * m1 * m2 * k + scores[:, None] * second + scores * first + both
    return h.sum() / len(x)


@pytest.mark.parametrize("robust", [False, True])
@pytest.mark.parametrize("columns", [1, 3])
@pytest.mark.parametrize("name", DENSITIES)
def test_ksd_is_the_double_sum(name, columns, robust):
    logp, score = DENSITIES[name]
    x = np.random.default_rng(0).normal(size=(301, columns))
    values = x[:, 0] if columns == 1 else x
    if columns == 1:
        options = {"logp": lambda x, a, b: logp(x[..., None], a.sum(), b.sum()), "shape": 301}
        dist = pm.CustomDist.dist(THETA[0], THETA[1], **options)
    else:
        dist = vector_rows(logp, x.shape)
    probe = Probe(pb.KSD(1.0, robust), dist, values)

    scale = 2 * np.sqrt(columns) * 1.4826 * stats.median_abs_deviation(x)
    z = robust * (x - np.median(x, axis=0)) / scale
    m = 1 / (1 + (z**2).sum(axis=1))

    def expected(theta):
        return stein_sum(x, score(x, *theta), m, -2 * m[:, None] ** 2 * z / scale)

    here, there = np.array([0.3, 1.2]), np.array([-0.5, 0.4])
    assert probe.total(here) - probe.total(there) == pytest.approx(expected(here) - expected(there))
    np.testing.assert_allclose(probe.gradient(here), differences(expected, here, 1e-6), rtol=1e-5)
    weights = np.ones(301)
    weights[:2] += 1e-4, -1e-4
    change = (probe.total(here, weights) - probe.total(here, 2 - weights)) / 2e-4
    assert -np.diff(probe.rows(here)[:2]) == pytest.approx(change, rel=1e-5)
    has_basis = any(table.ndim == 3 and table.size for table in probe.tables)
    assert has_basis == (columns > 1 and name != "rippled")


def test_the_robust_weighting_resists_gross_outliers():
    values = np.append(stats.norm.ppf((np.arange(900) + 0.5) / 900), np.linspace(9, 11, 100))
    dist = pm.Normal.dist(THETA[0], pt.exp(THETA[1]), shape=1000)
    fits = [
        optimize.minimize(Probe(pb.KSD(robust=robust), dist, values).total, [0, 0]).x
        for robust in (True, False)
    ]
    assert np.abs(fits[0]).max() < 0.1
    assert np.abs(fits[1]).max() > 0.5


def conway_maxwell(x, rate, nu):
    return x * pt.log(rate) - nu * pt.gammaln(x + 1)


@pytest.mark.parametrize("dtype", ["int64", "float64"])
@pytest.mark.parametrize("slope", [0.0, np.linspace(-1, 1, 200)], ids=["one law", "regression"])
def test_conway_maxwell_poisson(slope, dtype):
    x = np.random.default_rng(0).poisson(2.0, 200)
    rate = THETA[0] * np.exp(np.float64(slope))
    dist = pm.CustomDist.dist(rate, THETA[1], logp=conway_maxwell, shape=200, dtype=dtype)
    probe = Probe(pb.DiscreteFisher(), dist, x)

    def rows(theta):
        rate = theta[0] * np.exp(slope)
        return (x ** theta[1] / rate) ** 2 - 2 * (x + 1) ** theta[1] / rate

    theta = np.array([2.5, 0.8])
    np.testing.assert_allclose(probe.rows(theta), rows(theta))
    expected = differences(lambda theta: rows(theta).sum(), theta)
    np.testing.assert_allclose(probe.gradient(theta), expected, rtol=1e-7)


@pytest.mark.parametrize("states", [(0, 1), (-1, 1), (0, 1, 2)])
def test_a_lattice_model_is_recovered_from_its_exact_frequencies(states):
    def energy(x, field, coupling):
        return field * x.sum(-1) + coupling * (x[..., 1:] * x[..., :-1]).sum(-1)

    x = np.array(list(itertools.product(states, repeat=4)))
    dist = vector_rows(energy, x.shape, dtype="int64")
    loss = pb.DiscreteFisher(3 if len(states) == 3 else None)
    probe = Probe(loss, dist, x, np.exp(energy(x, -0.3, 0.2)))
    fit = optimize.minimize(probe.total, [0, 0], jac=probe.gradient)
    np.testing.assert_allclose(fit.x, [-0.3, 0.2], atol=1e-5)


def test_a_finite_support_wraps_around():
    probe = Probe(pb.DiscreteFisher(), pm.Binomial.dist(3, THETA[0], shape=4), np.arange(4))
    p = stats.binom.pmf(np.arange(4), 3, 0.3)
    np.testing.assert_allclose(probe.rows([0.3]), (np.roll(p, 1) / p) ** 2 - 2 * p / np.roll(p, -1))
