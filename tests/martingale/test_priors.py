"""Resampling in which the priors take part."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

from tests.models import (
    assert_moments,
    conjugate,
    flat,
    grouped,
    random_intercepts,
    resample,
    sample,
)


def assert_like(result, nuts, names):
    for name in names:
        found, expected = flat(result, name), flat(nuts, name)
        sds = expected.std(axis=0)
        np.testing.assert_array_less(np.abs(found.mean(axis=0) - expected.mean(axis=0)) / sds, 0.5)
        assert np.all((found.std(axis=0) > 0.75 * sds) & (found.std(axis=0) < 1.3 * sds))


def test_a_perturbed_normal_prior_has_its_closed_form():
    # The minimiser is (4 * mean + z) / 5, for a bootstrap mean of variance 0.7.
    result = resample(2000, model=conjugate(), prior=True)
    assert_moments(result, "mu", 2.4, np.sqrt(16 * 0.7 + 1) / 5, 0.04)
    assert result.posterior.attrs["prior"] == 1
    assert flat(resample(model=conjugate(), prior=True, population=4), "mu") == pytest.approx(
        2.4, abs=0.01
    )


def test_random_intercepts():
    nuts = sample(random_intercepts(*grouped()))
    for centred in (True, False):
        result = resample(model=random_intercepts(*grouped(), centred))
        assert_like(result, nuts, ["a", "b", "s", "tau", "u"])
        assert result.sample_stats["converged"].all()


def test_correlated_random_slopes():
    labels, x, y = grouped(25, 12)
    y = y + np.random.default_rng(5).normal(0, 0.5, 25)[labels] * x
    with pm.Model() as model:
        chol, _, _ = pm.LKJCholeskyCov("c", n=2, eta=2, sd_dist=pm.HalfNormal.dist(2, shape=2))
        u = pm.Deterministic(
            "u", pm.Normal("m", 0, 5, shape=2) + pm.Normal("z", shape=(25, 2)) @ chol.T
        )
        pm.Normal("y", u[labels, 0] + u[labels, 1] * x, pm.HalfNormal("s", 2), observed=y)
    assert_like(resample(model=model), sample(model), ["m", "c_stds", "s", "u"])


def test_binary_responses_in_tiny_groups():
    labels, x, y = grouped(40, 3)
    with pm.Model() as model:
        effects = pm.HalfNormal("tau", 2) * pm.Normal("z", shape=40)
        pm.Bernoulli("y", logit_p=effects[labels] + pm.Normal("b", 0, 2) * x, observed=y > 1)
    assert_like(resample(model=model), sample(model), ["tau", "b", "z"])


def test_a_slope_in_a_hierarchy_resists_a_wrong_noise_model():
    labels, x, _ = grouped(40, 20)
    rng = np.random.default_rng(1)
    noise = x * rng.normal(size=len(x))
    model = random_intercepts(labels, x, rng.normal(size=40)[labels] + x + noise)
    white = np.linalg.norm(x * noise) / (x @ x)
    assert white > 1.5 * noise.std() / np.linalg.norm(x)
    assert flat(resample(model=model), "b").std() == pytest.approx(white, rel=0.15)
    with pytest.raises(ValueError, match="latent effects"):
        resample(model=model, paths=True)


def test_separated_data_get_the_posterior_on_a_grid():
    x, grid = np.random.default_rng(0).normal(size=40), np.linspace(0, 15, 3000)
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=pm.Normal("b", 0, 2) * x, observed=x > 0)
    mass = special.softmax(special.log_expit(np.abs(x) * grid[:, None]).sum(axis=1) - grid**2 / 8)
    result = resample(model=model)
    assert_moments(result, "b", mass @ grid, np.sqrt(np.cov(grid, aweights=mass, ddof=0)))
    assert result.posterior.attrs["prior"] == 1
    with pytest.raises(ValueError, match=r"does not determine.*prior=True"):
        resample(model=model, prior=False)


def test_optima_on_an_edge_get_their_conjugate_posteriors():
    with pm.Model() as zeros:
        pm.Poisson("y", pm.Exponential("theta", 1), observed=np.zeros(10))
    with pm.Model() as upper:
        pm.Uniform("y", 0, pm.Pareto("theta", 1, 1, initval=3.0), observed=np.linspace(0.1, 2, 30))
    for model, law in [(zeros, stats.expon(scale=1 / 11)), (upper, stats.pareto(31, scale=2))]:
        assert stats.kstest(flat(resample(model=model), "theta"), law.cdf).statistic < 0.08


def test_degrees_of_freedom_do_not_run_to_infinity():
    y = np.random.default_rng(1).normal(size=200)
    with pm.Model() as model:
        pm.StudentT("y", pm.Gamma("nu", 2, 0.1), sigma=pm.HalfNormal("s", 5), observed=y)
    assert_like(resample(model=model), sample(model), ["nu", "s"])


def test_censored_rows_in_a_potential_are_not_dropped():
    y = np.random.default_rng(0).normal(size=300)
    with pm.Model() as model:
        mu = pm.Normal("mu", 0, 10)
        pm.Normal("y", mu, 1, observed=y[y > -0.5])
        pm.Potential("censored", (y <= -0.5).sum() * pm.logcdf(pm.Normal.dist(mu), -0.5))
    result = resample(model=model)
    assert flat(result, "mu").mean() == pytest.approx(y.mean(), abs=0.03)
    assert "censored" in result.posterior.attrs["prior_reason"]
    assert flat(result, "mu").std() == pytest.approx(300**-0.5, rel=0.3)


def test_a_variable_that_the_loss_ignores_follows_its_prior():
    with conjugate() as model:
        pm.Gamma("other", 2, 1)
    assert stats.kstest(flat(resample(model=model), "other"), stats.gamma(2).cdf).statistic < 0.04
