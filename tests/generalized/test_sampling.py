"""Generalised models under PyMC's own samplers and tools."""

import cloudpickle
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import pymc_postbayes as pb
from tests.models import (
    NEWCOMB,
    QUIET,
    assert_moments,
    conjugate,
    flat,
    grouped,
    linear,
    location_scale,
    random_intercepts,
    sample,
)


@pytest.mark.parametrize("sampler", ["pymc", "nutpie", "numpyro"])
@pytest.mark.parametrize(
    ("loss", "rate", "mu", "sigma"),
    [
        (pb.MMD(bandwidth=5, outliers=0.25), 5, (27.53, 0.453), (4.87, 0.571)),
        (pb.Wasserstein(), 0.2, (27.37, 0.261), (5.31, 0.337)),
    ],
    ids=["MMD", "Wasserstein"],
)
def test_every_sampler_draws_the_exact_posterior(sampler, loss, rate, mu, sigma):
    model = pb.generalize(location_scale(), loss, learning_rate=rate)
    result = sample(model, nuts_sampler=sampler)
    assert_moments(result, "mu", *mu)
    assert_moments(result, "sigma", *sigma)
    assert result.constant_data["y_learning_rate"].item() == rate


@pytest.mark.parametrize("sampler", ["pymc", "nutpie"])
def test_every_chain_finds_data_far_from_the_prior(sampler):
    y = np.random.default_rng(0).normal(0.3, 0.01, 400)
    with pm.Model() as model:
        pb.Generalized("y", pm.Normal.dist(pm.Normal("mu"), 0.01), loss=pb.MMD(), observed=y)
    means = sample(model, 100, 8, tune=100, nuts_sampler=sampler).posterior["mu"].mean("draw")
    np.testing.assert_allclose(means, y.mean(), atol=1e-3)


def test_a_power_posterior_tempers_neither_prior_nor_noise():
    model = pb.generalize(conjugate(), pb.LogLoss(), learning_rate=0.5)
    result = sample(model, 2000)
    assert_moments(result, "mu", 2.0, 0.577)
    drawn = pm.sample_posterior_predictive(result, model, **QUIET).posterior_predictive["y"]
    assert drawn.values.std() == pytest.approx(1.155, rel=0.04)
    prior = pm.sample_prior_predictive(2000, model, random_seed=1).prior_predictive["y"]
    assert prior.values.std() == pytest.approx(2**0.5, rel=0.05)
    with pytest.raises(ValueError, match=r"pb\.compare"):
        pm.compute_log_likelihood(result, model=model)


def test_weights_are_frequencies():
    model = pb.generalize(conjugate(), pb.LogLoss(), learning_rate=1, weights=[2, 0, 1, 0.5])
    assert_moments(sample(model), "mu", 1.778, 0.471)


def test_labels_and_initial_values_survive_and_the_original_is_untouched():
    with pm.Model(coords={"row": list("abcd")}) as model:
        mu = pm.Normal("mu", 0, 1, initval=0.3)
        pm.Deterministic("twice", 2 * mu)
        pm.Normal("y", mu, 1, observed=pm.Data("data", [1.0, 2, 3, 6], dims="row"), dims="row")
    before = list(model.named_vars), model.compile_logp()({"mu": 1.0})
    robust = pb.generalize(model, pb.Energy())
    assert robust.rvs_to_initial_values[robust["mu"]] == 0.3
    result = sample(robust, 50, tune=50)
    assert list(result.observed_data["y"].row.values) == list("abcd")
    np.testing.assert_allclose(flat(result, "twice"), 2 * flat(result, "mu"))
    assert (list(model.named_vars), model.compile_logp()({"mu": 1.0})) == before


def test_new_data_stop_a_fit_until_calibration_but_not_a_prediction():
    rng = np.random.default_rng(0)
    x, new = rng.normal(size=80), rng.normal(size=120)
    model = pb.generalize(linear(x, 2 * x + rng.normal(size=80)))
    result = sample(model, 200)
    y = 5 - 30 * new + 3 * rng.normal(size=120)
    pm.set_data({"x": new, "y_obs": y}, model=model, coords={"row": range(120)})
    predicted = pm.sample_posterior_predictive(result, model, **QUIET).posterior_predictive["y"]
    np.testing.assert_allclose(predicted.mean(["chain", "draw"]), 2 * new, atol=0.9)
    for fit in (lambda: sample(model), lambda: pb.sample_martingale(model=model)):
        with pytest.raises(ValueError, match="calibrate"):
            fit()
    assert pb.calibrate(model).loc["y", "bandwidth"] == pytest.approx(3, rel=0.25)
    assert flat(sample(model, 200), "b").mean() == pytest.approx(-30, abs=1)


def test_a_loss_potential_gives_a_quantile_its_sampling_sd():
    y = np.random.default_rng(0).normal(size=2000)
    with pm.Model() as model:
        error = y - pm.Normal("q", 0, 10)
        pb.LossPotential("pinball", pt.maximum(0.75 * error, -0.25 * error))
        pm.Potential("later", -0.5 * (pm.Normal("other") - 2) ** 2)
    result = sample(model)
    sd = (0.75 * 0.25 / len(y)) ** 0.5 / 0.3178  # the density at that quantile
    assert_moments(result, "q", np.quantile(y, 0.75), sd, within=0.3)
    assert_moments(result, "other", 1, 0.5**0.5)


def test_outliers_leave_a_hierarchy_where_clean_data_put_it():
    labels, x, y = grouped(30, 10)
    spoiled = y + 15 * (np.random.default_rng(1).permutation(len(y)) < 15)
    clean = sample(random_intercepts(labels, x, y), 500)
    robust = sample(pb.generalize(random_intercepts(labels, x, spoiled)), 500)
    for name in ("b", "tau"):
        mean, sd = flat(clean, name).mean(), flat(clean, name).std()
        assert flat(robust, name).mean() == pytest.approx(mean, abs=sd)
        assert 0.9 * sd < flat(robust, name).std() < 1.5 * sd


def test_a_model_that_bambi_built():
    import bambi
    import pandas as pd

    rng = np.random.default_rng(0)
    x = rng.normal(size=200)
    y = 1 + 2 * x + rng.normal(size=200) + 30 * (np.arange(200) < 15)
    built = bambi.Model("y ~ x", pd.DataFrame({"x": x, "y": y}))
    built.build()
    result = sample(pb.generalize(built.backend.model), 300)
    assert flat(result, "x").mean() == pytest.approx(2, abs=0.25)
    assert flat(result, "sigma").mean() == pytest.approx(1, abs=0.2)


def test_copies_interventions_and_nested_models_keep_the_density():
    with pm.Model() as outer, pm.Model("inner"):
        base = pm.Normal.dist(pm.Normal("mu", 0, 100), pm.HalfNormal("sigma", 50))
        pb.Generalized("y", base, loss=pb.MMD(), observed=NEWCOMB)
    assert "inner::y_learning_rate" in outer.named_vars
    assert "inner::y" in outer.str_repr()
    point = {name: x + 0.5 for name, x in outer.initial_point().items()}
    expected = outer.compile_logp()(point)
    for other in (cloudpickle.loads(cloudpickle.dumps(outer)), outer.copy()):
        assert other.compile_logp()(point) == pytest.approx(expected)
    fixed = pm.do(outer, {"inner::mu": 1000.0})
    assert pm.draw(fixed["inner::y"], random_seed=1).mean() == pytest.approx(1000, abs=60)
