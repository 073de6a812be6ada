"""Simulators written in PyTensor, as smooth functions of fixed noise."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.distributions.shape_utils import rv_size_is_none
from scipy import stats

from pymc_postbayes._evaluate import quick_function
from pymc_postbayes.generalized.simulation.written import NotSmooth, smooth_draws

a, b = pt.dscalars("a", "b")
LEVELS = (np.arange(64) + 0.5) / 64


def draws_of(fn, shape=(30,), count=64, per_row=False, params=(a, b), **options):
    dist = pm.CustomDist.dist(*params, dist=fn, size=shape[:1], **options)
    return smooth_draws(dist, shape, per_row, count, seed=0)


@pytest.mark.parametrize(
    ("fn", "exact"),
    [
        (lambda a, b, size: a + b * pm.Normal.dist(size=size), stats.norm),
        (lambda a, b, size: pm.Laplace.dist(a, b, size=size), stats.laplace),
        (lambda a, b, size: pm.Gamma.dist(a, b, size=size), lambda a, b: stats.gamma(a, 0, 1 / b)),
        (lambda a, b, size: pm.Beta.dist(a, b, size=size), stats.beta),
        (
            lambda a, b, size: pm.StudentT.dist(a, sigma=b, size=size),
            lambda a, b: stats.t(a, 0, b),
        ),
        (
            lambda a, b, size: pm.Weibull.dist(a, b, size=size),
            lambda a, b: stats.weibull_min(a, 0, b),
        ),
    ],
)
def test_draws_and_gradients_are_those_of_the_quantiles(fn, exact):
    draws = draws_of(fn)
    values, *gradient = quick_function([a, b], [draws, *pt.grad((draws**2).sum(), [a, b])])(3, 2)
    assert np.allclose(values, exact(3, 2).ppf(LEVELS))

    def total(a, b):
        return (exact(a, b).ppf(LEVELS) ** 2).sum()

    h = 1e-4
    slopes = np.array([total(3 + h, 2) - total(3 - h, 2), total(3, 2 + h) - total(3, 2 - h)])
    assert np.allclose(gradient, slopes / (2 * h), rtol=1e-4)


def pairs(size):
    return pm.Normal.dist(size=2 if rv_size_is_none(size) else (*size, 2))


def stacked(a, b, size):
    z = pairs(size)
    return pt.stack([a + z[..., 0], z[..., 0] + b * z[..., 1]], axis=-1)


def multiplied(a, b, size):
    root = pt.stack([pt.stack([1.0, 1.0]), pt.stack([0.0, b])])
    return pt.stack([a, 0.0]) + pairs(size) @ root


def built_in(a, b, size):
    covariance = pt.stack([pt.stack([1.0, 1.0]), pt.stack([1.0, 1 + b**2])])
    return pm.MvNormal.dist(pt.stack([a, 0.0]), covariance, size=size)


@pytest.mark.parametrize("fn", [stacked, multiplied, built_in])
def test_vector_valued_rows(fn):
    draws = quick_function([a, b], draws_of(fn, (30, 2), 1024, signature="(),()->(d)"))(3, 2)
    assert np.allclose(draws.mean(axis=0), [3, 0], atol=1e-9)
    assert np.allclose(np.cov(draws.T), [[1, 1], [1, 5]], atol=0.04)


def test_each_row_of_a_regression_gets_its_own_quantiles():
    draws = draws_of(
        lambda mu, b, size: mu + b * pm.Normal.dist(size=size),
        per_row=True,
        params=(a * np.arange(30), b),
    )
    exact = stats.norm(3 * np.arange(30), 2).ppf(LEVELS[:, None])
    assert np.allclose(quick_function([a, b], draws)(3, 2), exact)


@pytest.mark.parametrize(
    "fn",
    [
        lambda a, b, size: a + pm.Poisson.dist(b, size=size),
        lambda a, b, size: pt.where(pm.Uniform.dist(size=size) < a, b, 0.0),
        lambda a, b, size: pt.floor(pm.Normal.dist(a, b, size=size)),
        lambda a, b, size: pm.Normal.dist(a, b, size=size).cumsum(),
        lambda a, b, size: pm.Normal.dist(a, b, size=size) + pm.Normal.dist(),
        lambda a, b, size: pm.SkewNormal.dist(mu=a, sigma=b, size=size),
    ],
)
def test_jumps_and_shared_noise_are_noticed(fn):
    with pytest.raises(NotSmooth):
        draws_of(fn)


def test_a_switch_on_the_noise_alone_is_smooth():
    def two_piece(a, b, size):
        z = pm.Normal.dist(size=size)
        return pt.where(z > 0, a * z, b * z)

    z = stats.norm.ppf(LEVELS)
    assert np.allclose(quick_function([a, b], draws_of(two_piece))(3, 2), np.where(z > 0, 3, 2) * z)
