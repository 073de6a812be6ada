"""What every loss promises, checked on all of them alike."""

import pickle
from functools import cache

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, stats

import pymc_postbayes as pb
from pymc_postbayes._data import Sample
from tests.losses.probe import THETA, Probe, differences


def quartile_gap(observed, simulated):
    return np.sum((np.quantile(observed, [0.25, 0.75]) - np.quantile(simulated, [0.25, 0.75])) ** 2)


# Each loss, and the power of the data's unit that it carries. KDE's shifts instead.
LOSSES = {
    "mmd": (pb.MMD(), 0),
    "mmd outliers": (pb.MMD(outliers=0.25), 0),
    "mmd laplace": (pb.MMD(kernel="laplace"), 0),
    "mmd imq": (pb.MMD(kernel="imq"), 0),
    "energy": (pb.Energy(), 1),
    "ks": (pb.KS(), 0),
    "cvm": (pb.CvM(), 0),
    "wasserstein": (pb.Wasserstein(), 1),
    "wasserstein 2": (pb.Wasserstein(2), 2),
    "kde": (pb.KDE(), 0),
    "sample": (pb.SampleLoss(quartile_gap), 2),
    "log": (pb.LogLoss(), 0),
    "beta": (pb.BetaDivergence(0.5), -0.5),
    "gamma": (pb.GammaDivergence(0.5), -1 / 3),
    "alpha": (pb.AlphaDivergence(0.7), 0),
    "hellinger": (pb.Hellinger(), 0),
    "ksd": (pb.KSD(), -2),
    "ksd plain": (pb.KSD(robust=False), -2),
    "fisher": (pb.DiscreteFisher(), 0),
}
NEED_DENSITY = {"log", "beta", "gamma", "ksd", "ksd plain", "fisher"}
NOISE = np.random.default_rng(0).permutation(stats.logistic.ppf((np.arange(400) + 0.5) / 400))


def applies(name, route):
    if route == "counts":
        return not name.startswith("ksd")
    return name != "fisher" and (route != "draws" or name not in NEED_DENSITY)


ROUTES = ["normal", "quadrature", "draws", "counts"]
CASES = [(name, route) for name in LOSSES for route in ROUTES if applies(name, route)]
HERE, THERE = np.array([1.1, 0.13]), np.array([0.6, 0.47])


def make(name, route, values, weights=None, unit=1.0):
    loss, shape = LOSSES[name][0], len(values)
    centre, scale = THETA[0] * np.float64(unit), pt.exp(THETA[1]) * np.float64(unit)
    if route == "counts":
        dist = pm.NegativeBinomial.dist(mu=pt.exp(THETA[0]), alpha=4 * scale, shape=shape)
    else:
        dist = (pm.Normal if route == "normal" else pm.Logistic).dist(centre, scale, shape=shape)
    points = centre + scale * NOISE if route == "draws" else None
    return Probe(loss, dist, values * unit, weights, points=points)


def data(route, size=30):
    rng = np.random.default_rng(size)
    if route == "counts":
        return rng.negative_binomial(4, 0.6, size).astype(float)
    return np.append(rng.logistic(1.0, 1.0, size - 1), 7.0)


@cache
def standard(name, route):
    return make(name, route, data(route))


def change(probe):
    return probe.total(HERE) - probe.total(THERE)


@pytest.mark.parametrize(("name", "route"), [case for case in CASES if case[0] != "sample"])
def test_the_gradient_is_that_of_the_total(name, route):
    probe = standard(name, route)
    expected = differences(probe.total, HERE, 1e-6)
    # Quadrature nodes move with the parameters, and the gradient holds them still.
    tolerance = 0.03 if route == "quadrature" and probe.law.used_atoms else 1e-4
    assert np.abs(probe.gradient(HERE) - expected).max() < tolerance * np.abs(expected).max()


@pytest.mark.parametrize(("name", "route"), [case for case in CASES if case[0] != "sample"])
def test_rows_are_the_derivatives_in_the_weights(name, route):
    probe, weights = standard(name, route), np.random.default_rng(0).uniform(0.5, 2.0, 30)
    expected = differences(lambda w: probe.total(HERE, w), weights, 1e-6)
    rows = probe.rows(HERE, weights)
    assert np.ptp(rows - expected) < 1e-4 * np.ptp(expected)
    if probe.graph.additive:
        assert probe.total(HERE, weights) == pytest.approx(weights @ rows)


@pytest.mark.parametrize(("name", "route"), CASES)
@settings(max_examples=8, derandomize=True, deadline=None, database=None)
@given(counts=st.lists(st.integers(0, 4), min_size=30, max_size=30), seed=st.integers(0, 99))
def test_weights_are_repeats_in_any_order(name, route, counts, seed):
    probe, counts = standard(name, route), np.array(counts) + (np.arange(30) < 5)
    repeated = np.random.default_rng(seed).permutation(np.repeat(data(route), counts))
    samples = Sample(data(route), counts * 1.0), Sample(repeated, np.ones(len(repeated)))
    first, second = (LOSSES[name][0].tuned(sample, probe.law) for sample in samples)
    if getattr(first, "bandwidth", None):
        assert first.bandwidth == pytest.approx(second.bandwidth, rel=1e-12)
    totals = [probe.total_of(sample, HERE) for sample in samples]
    # Crowded points are summed to 1e-10 a pair, and KSD is a small difference of such sums.
    assert totals[0] == pytest.approx(totals[1], abs=1e-9 * len(repeated), rel=1e-9)


@pytest.mark.parametrize(("name", "route"), [case for case in CASES if case[1] != "counts"])
@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_units_only_scale_the_loss(name, route, unit):
    scaled = change(make(name, route, data(route), unit=unit)) / unit ** LOSSES[name][1]
    assert scaled == pytest.approx(change(standard(name, route)), rel=1e-6)


@pytest.mark.parametrize(("name", "route"), [case for case in CASES if case[0] != "kde"])
def test_the_truth_minimises_the_loss_of_its_own_quantiles(name, route):
    law = {"normal": stats.norm(1.0), "counts": stats.nbinom(4, 4 / (4 + np.e))}.get(
        route, stats.logistic(1.0)
    )
    values = law.ppf((np.arange(4000) + 0.5) / 4000)
    probe = standard(name, route)
    tables = probe.loss.tabulate(Sample(values, np.ones(4000)), probe.law)
    options = {"xatol": 1e-3, "fatol": np.inf}
    fit = optimize.minimize(probe.function, [1.1, 0.1], tables, "Nelder-Mead", options=options)
    # A few quantiles of a count are the same over a whole range of parameters.
    if (name, route) == ("sample", "counts"):
        assert fit.fun == 0
    else:
        np.testing.assert_allclose(fit.x, [1.0, 0.0], atol=0.02)


@pytest.mark.parametrize(("name", "route"), [case for case in CASES if case[0] != "fisher"])
def test_a_wild_value_leaves_the_loss_finite_and_the_tables_small(name, route):
    probe, values = standard(name, route), np.append(data(route), 1e15)
    sample = Sample(values, np.ones(31))
    assert np.isfinite(probe.total_of(sample, HERE))
    sizes = [sum(x.size for x in probe.loss.tabulate(s, probe.law)) for s in (probe.data, sample)]
    assert sizes[1] < 2 * sizes[0]


@pytest.mark.parametrize("name", LOSSES)
def test_losses_are_frozen_values(name):
    loss = LOSSES[name][0]
    assert {loss} == {pickle.loads(pickle.dumps(loss))}
    with pytest.raises(AttributeError):
        loss.bandwidth = 1.0
