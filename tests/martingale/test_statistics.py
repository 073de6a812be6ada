"""The Bayesian bootstrap of plain data, against closed forms."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import pymc_postbayes as pb
from tests.models import flat, resample

Y = np.random.default_rng(0).gamma(2, size=41)


def means(observed=Y, draws=5000, **options):
    return flat(resample(draws, observed=observed, statistics=["mean"], **options), "mean")


def test_the_mean_has_rubins_moments():
    found = means([1, 2, 3, 6])
    np.testing.assert_allclose([found.mean(), found.var()], [3, 0.7], atol=0.025)


@pytest.mark.parametrize("weights", [[3, 1], [2.5, 0.5], [3000, 1000]])
def test_weights_give_a_beta(weights):
    assert (
        stats.kstest(means([0, 1], weights=weights), stats.beta(*weights[::-1]).cdf).statistic
        < 0.015
    )


def test_the_median_has_binomial_chances():
    found = flat(resample(5000, observed=Y, statistics=["median"]), "median")
    chances = (found[:, None] == np.sort(Y)).mean(axis=0)
    np.testing.assert_allclose(chances, stats.binom.pmf(np.arange(41), 40, 0.5), atol=0.008)


def test_named_statistics_are_the_functions_that_they_name():
    def variance(values, weights):
        return weights @ (values - weights @ values) ** 2

    result = resample(observed=Y, statistics={"var": "var", "std": "std", "own": variance})
    np.testing.assert_allclose(flat(result, "var"), flat(result, "own"))
    np.testing.assert_allclose(flat(result, "std") ** 2, flat(result, "own"))


@pytest.mark.parametrize("total", [41, 50, 400])
def test_a_finite_population_has_polyas_variance(total):
    expected = Y.var() / 42 * (total - 41) / total
    assert means(population=total).var() == pytest.approx(expected, rel=0.04, abs=1e-20)


def test_paths_are_martingales_that_end_at_the_posterior():
    result = resample(2000, observed=Y, statistics=["mean"], paths=True)
    paths = result.paths["mean"].values.reshape(8000, -1)
    np.testing.assert_allclose(paths[:, 0], Y.mean())
    np.testing.assert_array_equal(paths[:, -1], flat(result, "mean"))
    steps = np.corrcoef(np.diff(paths).T)
    assert np.abs(steps - np.eye(len(steps))).max() < 0.06
    assert pb.plot_paths(result) is not None


def test_importance_weighs_rows_without_adding_information():
    importance = np.random.default_rng(1).uniform(1, 3, 400)
    y = importance + np.random.default_rng(2).normal(size=400)
    found, mean = means(y, importance=1e6 * importance), np.average(y, weights=importance)
    error = np.linalg.norm(importance * (y - mean)) / importance.sum()
    np.testing.assert_allclose([found.mean(), found.std()], [mean, error], atol=0.04 * error)


def test_clusters_of_copies_are_single_rows():
    found = means(Y.repeat(5), groups=np.arange(41).repeat(5).astype(str))
    assert found.var() == pytest.approx(Y.var() / 42, rel=0.04)


@settings(derandomize=True, deadline=None, max_examples=15)
@given(
    st.lists(st.integers(0, 3), min_size=41, max_size=41).filter(any),
    st.sampled_from([1e-9, 1e9]),
    st.sampled_from([list, np.float32, np.ma.array, xr.DataArray, lambda x: pd.Series(x, x)]),
)
def test_weights_are_repeats_in_any_units_order_and_container(weights, unit, container):
    repeated = means(container(Y.repeat(weights)[::-1] * unit), 20)
    np.testing.assert_allclose(repeated / unit, means(Y, 20, weights=weights), rtol=1e-5)


def test_many_rows_are_streamed():
    y = np.random.default_rng(0).normal(size=200_000)
    tracemalloc.start()
    found = means(y, 50)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6  # the weights of these 200 draws together are 320 MB
    assert found.std() == pytest.approx(200_000**-0.5, rel=0.15)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"observed": [1, np.nan]}, "'observed' holds nan at position 1"),
        ({"weights": -np.ones(41)}, "must not be negative"),
        ({"weights": np.zeros(41)}, "zero everywhere"),
        ({"statistics": ["mode"]}, "'mode'"),
        ({"statistics": None}, "nothing to draw"),
        ({"population": 40}, "counts the 41 observations"),
        ({"groups": np.zeros(41)}, "one cluster"),
        ({"loss": pb.MMD()}, "need a `model`"),
        ({"draws": 0}, "`draws`"),
        ({"predictive": pb.Copula(), "importance": Y}, "cannot honour `importance`"),
        ({"predictive": pb.PlugIn()}, "draws from a model"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        resample(**{"observed": Y, "statistics": ["mean"]} | options)
