"""Calling simulators of every habit, with plain and with evenly spread noise."""

import cloudpickle
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from pymc_postbayes._evaluate import evaluate
from pymc_postbayes.generalized.simulation.caller import Habits, SimulatorError, simulator_for
from pymc_postbayes.generalized.simulation.stratified import TableGenerator, midpoints, stratified


def opened(dist, shape):
    simulator, params = simulator_for(dist, shape, "y")
    return simulator, evaluate(params)


def black_box(fn, shape=(50,), params=(1.0, 2.0)):
    return opened(pm.Simulator.dist(fn, *params, size=shape), shape)


@pytest.mark.parametrize(
    ("method", "args"),
    [
        ("random", ()),
        ("uniform", (1, 3)),
        ("standard_normal", ()),
        ("normal", (1, 2)),
        ("lognormal", (1, 0.5)),
        ("standard_exponential", ()),
        ("exponential", (2,)),
        ("weibull", (2,)),
        ("logistic", (1, 2)),
        ("gumbel", (1, 2)),
        ("laplace", (1, 2)),
        ("standard_cauchy", ()),
        ("standard_t", (3,)),
        ("standard_gamma", (2,)),
        ("gamma", (2, 3)),
        ("chisquare", (3,)),
        ("beta", (2, 5)),
    ],
)
def test_inversion_gives_numpys_distribution(method, args):
    rng = np.random.default_rng(0)
    source = TableGenerator(rng.bit_generator, stratified(512, 1, rng))
    ours = getattr(source, method)(*args, 512)
    assert source.used == 1
    assert stats.ks_2samp(ours, getattr(rng, method)(*args, 100_000)).statistic < 0.008


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(2, 300), st.integers(1, 6))
def test_every_column_has_one_point_in_each_stratum(rows, columns):
    strata = np.sort(np.floor(stratified(rows, columns, np.random.default_rng(1)) * rows), axis=0)
    assert (strata == np.arange(rows)[:, None]).all()
    assert np.allclose(midpoints(rows, columns)[:, 0], (np.arange(rows) + 0.5) / rows)


@pytest.mark.parametrize(
    ("fn", "habits"),
    [
        (lambda rng, a, b, size: rng.normal(a, b, size), Habits(1, True)),
        (lambda rng, a, b, size: np.sort(rng.normal(a, b, size)), Habits(1, True)),
        (lambda rng, a, b, size: stats.t.rvs(5, a, b, size, random_state=rng), Habits(1, True)),
        (lambda rng, a, b, size: rng.gamma(a, b, (3, *size)).max(axis=0), Habits(3, True)),
        (lambda rng, a, b, size: rng.normal(a, b, 50), Habits(1, False)),
        (lambda rng, a, b, size: rng.normal(a, b, size) / size[0], Habits(1, False)),
        (lambda rng, a, b, size: rng.normal(a, b, size).cumsum(), Habits()),
        (lambda rng, a, b, size: stats.zscore(rng.normal(a, b, size)), Habits()),
        (lambda rng, a, b, size: rng.normal(a, b, size) + rng.normal(), Habits()),
        (lambda rng, a, b, size: rng.normal(a, b, size) + rng.poisson(a, size), Habits()),
        (lambda rng, a, b, size: (rng.random(size).cumsum() > 25) * 1.0, Habits()),
    ],
)
def test_noise_is_spread_only_where_rows_are_unrelated(fn, habits):
    simulator, values = black_box(fn)
    assert simulator.habits(values) == habits


def test_multivariate_normal_draws_are_spread():
    simulator, values = black_box(
        lambda rng, a, b, size: rng.multivariate_normal([a, 0], [[b, 1], [1, b]], size), (50, 2)
    )
    draws = simulator.draw(values, np.random.default_rng(0), 1024, even=True)
    assert np.allclose(draws.mean(axis=0), [1, 0], atol=0.01)
    assert np.allclose(np.cov(draws.T), [[2, 1], [1, 2]], atol=0.05)


def test_part_of_a_sorted_data_set_is_a_fair_sample():
    simulator, values = black_box(lambda rng, a, b, size: np.sort(rng.poisson(a, 50)))
    rng = np.random.default_rng(0)
    draws = np.array([simulator.draw(values, rng, 5) for _ in range(400)])
    assert draws.mean() == pytest.approx(1, abs=0.08)


def test_parameters_come_padded_to_a_simulator_that_indexes_them():
    simulator, values = black_box(lambda rng, a, b, size: rng.normal(a[0], b[0], size))
    assert simulator.draw(values, np.random.default_rng(0), 120).shape == (120,)


def test_a_simulator_of_scalars_serves_a_regression():
    def scalars_only(rng, a, b, size):
        return rng.normal(float(a), float(b), size)

    simulator, values = black_box(scalars_only, (5,), (np.arange(5.0), 0.01))
    draws = simulator.draw(values, np.random.default_rng(0), 3)
    assert np.allclose(draws, np.arange(5), atol=0.05)
    assert draws.shape == (3, 5)


def test_a_simulator_cannot_change_the_values_that_it_is_given():
    def careless(rng, a, b, size):
        a += 1
        return rng.normal(a, b, size)

    simulator, values = black_box(careless)
    simulator.draw(values, np.random.default_rng(0), 10)
    assert values[0] == 1


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (lambda rng, a, b, size: 1 / 0, "ZeroDivisionError"),
        (lambda rng, a, b, size: np.where(rng.random(size) < 0.2, np.nan, a), "returned nan"),
        (lambda rng, a, b, size: np.full(size, np.inf), "returned inf"),
        (lambda rng, a, b, size: rng.normal(a, b, (50, 3)), r"shape \(50, 3\)"),
        (lambda rng, a, b, size: None, "shape"),
        (lambda rng, a, b, size: np.random.normal(a, b, size), "one seed"),  # noqa: NPY002
        (lambda rng, a, b, size: np.random.default_rng(1).normal(a, b, size), "every seed"),
    ],
)
def test_a_faulty_simulator_is_refused_with_its_parameter_values(fn, message):
    simulator, values = black_box(fn)
    with pytest.raises(SimulatorError, match=rf"'y'.*{message}.*\(1\., 2\.\)"):
        simulator.draw(values, np.random.default_rng(0), 10)


def test_a_graph_with_discrete_noise_is_drawn_and_pickled():
    def spiked(rate, size):
        return pm.Poisson.dist(rate, size=size) * pm.Bernoulli.dist(0.5, size=size)

    simulator, values = opened(pm.CustomDist.dist(pytensor.shared(4.0), dist=spiked), (500,))
    draws = simulator.draw(values, np.random.default_rng(0), 5000)
    assert draws.mean() == pytest.approx(2, abs=0.12)
    again = cloudpickle.loads(cloudpickle.dumps(simulator))
    assert np.array_equal(again.draw(values, np.random.default_rng(0), 5000), draws)


def test_covariates_inside_a_graph_make_it_a_regression():
    def line(slope, size):
        return slope * pt.constant(np.arange(7.0)) + pm.Normal.dist(0, 0.01, size=size)

    simulator, values = opened(pm.CustomDist.dist(pytensor.shared(2.0), dist=line), (7,))
    draws = simulator.draw(values, np.random.default_rng(0), 4)
    assert draws.shape == (4, 7)
    assert np.allclose(draws, 2 * np.arange(7), atol=0.05)
