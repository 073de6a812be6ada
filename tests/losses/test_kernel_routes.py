"""Every route of MMD and Energy against sums over a fine grid of SciPy's densities."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import signal, stats
from scipy.spatial.distance import cdist

import pymc_postbayes as pb
from tests.losses.probe import THETA, Probe, differences

KERNELS = {
    "gaussian": lambda r: np.exp(-0.5 * r**2),
    "laplace": lambda r: np.exp(-np.abs(r)),
    "imq": lambda r: (1 + r**2) ** -0.5,
    "energy": lambda r: -np.abs(r),
}
X = np.linspace(-1, 1, 7)
A, B = THETA[0], THETA[1]


def loss_with(kernel, bandwidth, outliers=0.0):
    return pb.Energy(bandwidth) if kernel == "energy" else pb.MMD(bandwidth, kernel, outliers)


def expectations(law, value, kernel, bandwidth):
    """E k(value, Y) and E k(Y, Y') for a frozen SciPy law."""
    if hasattr(law, "pmf"):
        step, nodes = 1.0, np.arange(law.ppf(1e-14), law.ppf(1 - 1e-14) + 1)
        masses = law.pmf(nodes)
    else:
        edges, step = np.linspace(law.ppf(1e-7), law.ppf(1 - 1e-7), 40001, retstep=True)
        nodes, masses = edges[1:] - step / 2, np.diff(law.cdf(edges))
    lags = step * np.arange(1 - len(nodes), len(nodes))
    own = signal.correlate(masses, masses) @ KERNELS[kernel](lags / bandwidth)
    return masses @ KERNELS[kernel]((nodes - value) / bandwidth), own


# The PyMC law and the SciPy law at a covariate x, and the parameters to try them at.
FAMILIES = {
    "normal": (
        lambda x: pm.Normal.dist(A * x, B, shape=7),
        lambda a, b, x: stats.norm(a * x, b),
        [0.7, 1.3],
    ),
    "spreading normal": (
        lambda x: pm.Normal.dist(A, B * np.exp(x), shape=7),
        lambda a, b, x: stats.norm(a, b * np.exp(x)),
        [0.7, 1.3],
    ),
    "student": (
        lambda x: pm.StudentT.dist(5 * B, mu=A * x, sigma=B, shape=7),
        lambda a, b, x: stats.t(5 * b, a * x, b),
        [0.7, 0.9],
    ),
    "logistic": (
        lambda x: pm.Logistic.dist(A * x, B, shape=7),
        lambda a, b, x: stats.logistic(a * x, b),
        [0.7, 0.6],
    ),
    "gamma": (
        lambda x: pm.Gamma.dist(B, pt.exp(A * x), shape=7),
        lambda a, b, x: stats.gamma(b, scale=np.exp(-a * x)),
        [0.7, 2.5],
    ),
    "poisson": (
        lambda x: pm.Poisson.dist(pt.exp(A + B * x), shape=7),
        lambda a, b, x: stats.poisson(np.exp(a + b * x)),
        [0.7, 2.0],
    ),
    "negative binomial": (
        lambda x: pm.NegativeBinomial.dist(mu=pt.exp(1 + A * x), alpha=B, shape=7),
        lambda a, b, x: stats.nbinom(b, b / (b + np.exp(1 + a * x))),
        [0.7, 2.5],
    ),
    "binomial": (
        lambda x: pm.Binomial.dist(12, pt.sigmoid(A + B * x), shape=7),
        lambda a, b, x: stats.binom(12, stats.logistic.cdf(a + b * x)),
        [0.1, 2.0],
    ),
    "bernoulli": (
        lambda x: pm.Bernoulli.dist(pt.sigmoid(A + B * x), shape=7),
        lambda a, b, x: stats.bernoulli(stats.logistic.cdf(a + b * x)),
        [0.1, 2.0],
    ),
}


def check_rows(loss, kernel, family, x, theta, tolerance, nodes=None):
    dist, frozen, _ = FAMILIES[family]
    laws = [frozen(*theta, at) for at in np.broadcast_to(x, 7)]
    values = [law.rvs(random_state=seed) for seed, law in enumerate(laws)]
    weights = np.arange(1.0, 8.0) / 28
    probe = Probe(loss, dist(x), values, weights, nodes=nodes)
    width = loss.scale if kernel == "energy" else loss.bandwidth
    cross, own = np.transpose(
        [expectations(law, value, kernel, width) for law, value in zip(laws, values, strict=True)]
    )
    mass = 1.0
    if kernel != "energy":
        mass = np.clip(weights @ cross / (weights @ own), 1 - loss.outliers, 1)
    expected = mass**2 * own - 2 * mass * cross
    np.testing.assert_allclose(probe.rows(theta), expected, atol=tolerance)
    np.testing.assert_allclose(probe.total(theta), weights @ expected, atol=tolerance)
    np.testing.assert_allclose(
        probe.gradient(theta), differences(probe.total, theta), atol=10 * tolerance
    )


@pytest.mark.parametrize("x", [X, 0.5], ids=["regression", "one law"])
@pytest.mark.parametrize("family", FAMILIES)
def test_gaussian_kernel_in_every_family(family, x):
    check_rows(pb.MMD(1.5, outliers=0.9), "gaussian", family, x, FAMILIES[family][2], 1e-4, 256)


@pytest.mark.parametrize("x", [X, 0.5], ids=["regression", "one law"])
@pytest.mark.parametrize("family", ["normal", "gamma", "poisson", "bernoulli"])
@pytest.mark.parametrize("kernel", ["laplace", "imq", "energy"])
def test_other_kernels(kernel, family, x):
    check_rows(loss_with(kernel, 1.5), kernel, family, x, FAMILIES[family][2], 5e-4, 512)


@pytest.mark.parametrize("bandwidth", [0.3, 1.0, 7.0, 30.0])
@pytest.mark.parametrize("theta", [[-3.0, 4.0], [5.9, 0.3], [8.0, 4.0]])
def test_poisson_from_tiny_means_to_huge_ones(theta, bandwidth):
    check_rows(pb.MMD(bandwidth), "gaussian", "poisson", X, theta, 5e-6)


@pytest.mark.parametrize("bandwidth", [0.1, 0.6, 1.2, 25.0])
@pytest.mark.parametrize(
    ("family", "theta"),
    [
        ("negative binomial", [4.0, 0.4]),
        ("negative binomial", [6.0, 3000.0]),
        ("binomial", [0.0, 7.0]),
        ("gamma", [2.0, 3.0]),
        ("gamma", [0.5, 400.0]),
    ],
)
def test_characteristic_functions_at_any_width(family, theta, bandwidth):
    check_rows(pb.MMD(bandwidth), "gaussian", family, X, theta, 5e-6)


def test_categorical_default_is_the_brier_score():
    logits = X[:, None] * THETA
    labels = np.array([0, 2, 1, 1, 0, 2, 2])
    probe = Probe(pb.MMD(), pm.Categorical.dist(pt.special.softmax(logits, axis=1)), labels)
    theta = np.array([0.3, -1.0, 2.0])
    p = np.exp(np.outer(X, theta))
    p /= p.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(probe.rows(theta) + 1, ((p - np.eye(3)[labels]) ** 2).sum(axis=1))
    np.testing.assert_allclose(probe.gradient(theta), differences(probe.total, theta), atol=1e-8)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("form", ["correlated", "independent", "by row"])
def test_normal_rows_against_quasi_monte_carlo(kernel, form):
    units, theta = np.array([1e-3, 1.0, 1e4]), np.array([0.4, 1.2])
    values = np.random.default_rng(0).normal(size=(7, 3))
    shape = np.eye(3) if form == "independent" else 0.5 + 0.5 * np.eye(3)
    growth = np.exp(X / 2) if form == "by row" else np.ones(7)
    mu, cov = A * X[:, None] * units, B**2 * shape * np.outer(units, units)
    dist = {
        "correlated": pm.MvNormal.dist(mu, cov),
        "independent": pm.Normal.dist(mu, B * units),
        "by row": pm.MvNormal.dist(mu, cov * growth[:, None, None] ** 2),
    }[form]
    probe = Probe(loss_with(kernel, 2 * units), dist, values * units)

    noise = stats.qmc.MultivariateNormalQMC(np.zeros(3), shape, rng=0).random(2**15) * theta[1]
    expected = [
        KERNELS[kernel](np.linalg.norm(noise * scale, axis=1) / np.sqrt(2)).mean()
        - 2 * KERNELS[kernel](np.linalg.norm(noise * scale - gap, axis=1) / 2).mean()
        for gap, scale in zip(values - theta[0] * X[:, None], growth, strict=True)
    ]
    np.testing.assert_allclose(probe.rows(theta), expected, atol=3e-4)
    np.testing.assert_allclose(probe.gradient(theta), differences(probe.total, theta), atol=1e-3)
    assert not probe.law.used_atoms


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("columns", [(), (3,)])
@pytest.mark.parametrize(("regression", "m"), [(False, 300), (True, 300), (True, 20)])
def test_independent_draws_give_the_u_statistic(kernel, columns, regression, m):
    rng, theta = np.random.default_rng(1), np.array([0.4, 1.2])
    values = rng.normal(size=(7, *columns))
    noise = rng.normal(size=(7,) * regression + (m, *columns))
    dist = pm.Flat.dist(shape=values.shape)
    probe = Probe(loss_with(kernel, 1.5), dist, values, points=A + B * noise, independent=True)

    expected = []
    for i, value in enumerate(values):
        draws = (theta[0] + theta[1] * (noise[i] if regression else noise)).reshape(m, -1)
        own = KERNELS[kernel](cdist(draws, draws) / 1.5)[~np.eye(m, dtype=bool)].mean()
        expected.append(own - 2 * KERNELS[kernel](cdist(value.reshape(1, -1), draws) / 1.5).mean())
    np.testing.assert_allclose(probe.rows(theta), expected, atol=1e-9)
    np.testing.assert_allclose(probe.total(theta), sum(expected), atol=1e-9)
    np.testing.assert_allclose(
        probe.gradient(theta), differences(probe.total, theta, 1e-7), atol=1e-6
    )
