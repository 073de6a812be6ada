"""`distance` against worked values, SciPy, and the plain double sums."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats
from scipy.spatial.distance import cdist, pdist

import pymc_postbayes as pb
from pymc_postbayes._numerics.sorting import order
from pymc_postbayes._numerics.spread import median_distance

KERNELS = {
    "gaussian": lambda r: np.exp(-0.5 * r**2),
    "laplace": lambda r: np.exp(-r),
    "imq": lambda r: (1 + r**2) ** -0.5,
}
seeded = settings(max_examples=30, derandomize=True, deadline=None, database=None)


@st.composite
def samples(draw, columns=()):
    """Heavy-tailed samples, some of them full of ties."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    values = rng.standard_t(draw(st.sampled_from([1, 30])), (draw(st.integers(5, 400)), *columns))
    return np.round(3 * values, draw(st.sampled_from([0, 1, 15])))


def pair_means(kernel, x, y):
    x, y = x.reshape(len(x), -1), y.reshape(len(y), -1)
    return [kernel(cdist(a, b)).mean() for a, b in ((x, x), (x, y), (y, y))]


@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        (pb.MMD(bandwidth=1), 0.26772),
        (pb.KS(), 0.41667),
        (pb.CvM(), 0.058449),
        (pb.Wasserstein(), 1.33333),
        (pb.Wasserstein(p=2), 2),
        (pb.Energy(), 0.83333),
        (pb.Hellinger(), 4 * (1 - np.sqrt(1 / 12))),  # the samples share the value 1 alone
    ],
    ids=str,
)
def test_worked_values_in_any_container(loss, expected):
    observed, simulated = np.array([3.0, 0, 1]), [1, 2, 2, 5]
    for x in (observed, observed[:, None], observed.astype("int8"), pd.Series(observed, [7, 5, 6])):
        assert loss.distance(x, simulated) == pytest.approx(expected, rel=2e-5)
    assert observed.tolist() == [3, 0, 1]


@seeded
@given(samples(), samples())
def test_scalars_against_scipy(x, y):
    assert pb.Wasserstein().distance(x, y) == pytest.approx(stats.wasserstein_distance(x, y))
    assert pb.Energy().distance(x, y) == pytest.approx(stats.energy_distance(x, y) ** 2, abs=1e-9)
    gap = stats.ks_2samp(x, y, method="asymp").statistic
    assert pb.KS().distance(x, y) == pytest.approx(gap, abs=1e-12)
    middles = [stats.percentileofscore(z, x, kind="mean") / 100 for z in (x, y)]
    assert pb.CvM().distance(x, y) == pytest.approx(np.mean((middles[0] - middles[1]) ** 2))
    quantiles = np.repeat(np.sort(x), len(y)), np.repeat(np.sort(y), len(x))
    cost = np.mean(np.abs(quantiles[0] - quantiles[1]) ** 2.5)
    assert pb.Wasserstein(2.5).distance(x, y) == pytest.approx(cost)
    logs = stats.gaussian_kde(y, "silverman").logpdf(x)
    assert pb.KDE().distance(x, y) == pytest.approx(-logs.mean())


@seeded
@given(st.data(), st.sampled_from([(), (2,), (11,)]), st.sampled_from([0.01, 1.0, 30.0]))
def test_kernel_distances_against_double_sums(data, columns, bandwidth):
    x, y = data.draw(samples(columns)), data.draw(samples(columns))
    for name, kernel in KERNELS.items():
        within, between, own = pair_means(kernel, x / bandwidth, y / bandwidth)
        masses = np.linspace(0.75, 1, 10001)
        best = np.min(within - 2 * masses * between + masses**2 * own)
        found = [pb.MMD(bandwidth, name, e).distance(x, y) for e in (0, 0.25)]
        np.testing.assert_allclose(found, [within - 2 * between + own, best], atol=1e-9)
    within, between, own = pair_means(lambda r: r, x, y)
    assert pb.Energy().distance(x, y) == pytest.approx(2 * between - within - own, abs=1e-9)


@pytest.mark.parametrize("columns", [2, 3, 50])
def test_slices_of_a_shift_average_to_its_square_over_the_dimension(columns):
    x, shift = np.random.default_rng(0).normal(size=(40, columns)), np.arange(columns)
    assert pb.Wasserstein(2).distance(x, x + shift) == pytest.approx(np.mean(shift**2))


def test_kde_in_several_dimensions():
    x, y = np.random.default_rng(0).normal(size=(2, 60, 3)) * [1, 2, 3]
    density = stats.norm.pdf(x[:, None], y, [0.5, 1, 2]).prod(axis=2).mean(axis=1)
    assert pb.KDE((0.5, 1, 2)).distance(x, y) == pytest.approx(-np.log(density).mean())


@pytest.mark.parametrize("alpha", [0.2, 0.5, 0.9])
def test_alpha_divergence_of_smoothed_samples(alpha):
    x, y = np.random.default_rng(0).normal(size=(2, 40)) * [[1], [2]]
    grid = np.linspace(-15, 15, 6001)
    g, p = (stats.norm.pdf(grid[:, None], z, 0.4).mean(axis=1) for z in (x, y))
    overlap = integrate.trapezoid(g**alpha * p ** (1 - alpha), grid)
    expected = (1 - overlap) / (alpha * (1 - alpha))
    assert pb.AlphaDivergence(alpha, 0.4).distance(x, y) == pytest.approx(expected, rel=1e-4)


@seeded
@given(samples(), st.integers(0, 99))
def test_the_default_bandwidth_is_the_median_nonzero_distance(x, seed):
    counts = np.random.default_rng(seed).integers(0, 4, len(x)) + (np.arange(len(x)) < 5)
    distances = pdist(np.repeat(x, counts)[:, None])
    assert median_distance(x, 1.0 * counts) == np.median(distances[distances > 0])


@pytest.mark.parametrize("rows", [200, 1500])
def test_the_default_bandwidth_follows_each_column(rows):
    rng = np.random.default_rng(0)
    x, counts, units = rng.normal(size=(rows, 3)), rng.integers(1, 3, rows), [1e-9, 1, 1e9]
    repeated = rng.permutation(np.repeat(x, counts, axis=0))
    bandwidth = median_distance(x * units, 1.0 * counts) / units
    np.testing.assert_allclose(bandwidth, median_distance(repeated, np.ones(len(repeated))))
    assert np.median(pdist(repeated / bandwidth)) == pytest.approx(1, rel=0.02)


@seeded
@given(samples(), st.lists(st.floats(allow_nan=False, allow_infinity=False), max_size=60))
def test_order_is_a_stable_argsort(x, extremes):
    values = np.concatenate([x, extremes])
    np.testing.assert_array_equal(order(values), np.argsort(values, kind="stable"))
