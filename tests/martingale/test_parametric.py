"""The predictives that draw from a model, against conjugacy and literal recursions."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import pymc_postbayes as pb
from tests.models import NEWCOMB, assert_moments, conjugate, flat, linear, location_scale, resample

RNG = np.random.default_rng(0)
TEN = RNG.normal(2, 1, 10)


def literal(theta, n, step, draws=10_000, steps=3000):
    """``step(theta, rng)`` is the natural gradient at a new value. A last step ends the sum."""
    rng, theta = np.random.default_rng(1), np.tile(np.asarray(theta, float)[..., None], draws)
    for i in range(n + 1, n + steps + 1):
        theta = theta + step(theta, rng) / i
    rest = sum(step(theta, rng) for _ in range(400)) / 20
    return theta + rest * special.polygamma(1, n + steps + 1) ** 0.5


def distance(a, b):
    return stats.ks_2samp(a, b).statistic


def test_doobs_theorem_with_its_paths():
    result = resample(
        1000, model=conjugate(TEN), predictive=pb.PosteriorPredictive(), paths=True, prior=True
    )
    assert (
        stats.kstest(flat(result, "mu"), stats.norm(TEN.sum() / 11, 11**-0.5).cdf).statistic < 0.03
    )
    paths = result.paths["mu"]
    np.testing.assert_allclose(paths.mean(["chain", "draw"]), TEN.sum() / 11, atol=0.02)
    sds = np.sqrt(1 / 11 - 1 / (11 + paths["step"].values))
    np.testing.assert_allclose(paths.std(["chain", "draw"]), sds, atol=0.015)


def test_the_total_of_a_finite_population_is_beta_binomial():
    with pm.Model() as model:
        pm.Bernoulli("y", pm.Beta("p", 1, 1), observed=[1, 1, 1, 0, 0, 0, 0, 0])
    options = {"predictive": pb.PosteriorPredictive(), "population": 20, "statistics": ["mean"]}
    counts = (
        20 * flat(resample(1000, model=model, var_names="mean", **options), "mean")
    ).round() - 3
    cdf = (counts[:, None] <= np.arange(13)).mean(axis=0)
    np.testing.assert_allclose(cdf, stats.betabinom(12, 4, 6).cdf(np.arange(13)), atol=0.03)


@pytest.mark.parametrize("n", [20, 500])
def test_plug_in_of_a_scale_keeps_its_skew(n):
    y = RNG.exponential(3e6, n)
    with pm.Model() as model:
        pm.Exponential("y", scale=pm.HalfNormal("mean", 1e7), observed=y)
    expected = literal(y.mean(), n, lambda mean, rng: rng.exponential(mean) - mean)
    assert (
        distance(flat(resample(2500, model=model, predictive=pb.PlugIn()), "mean"), expected) < 0.03
    )


@pytest.mark.parametrize("n", [20, 500])
def test_plug_in_of_a_normal(n):
    def step(theta, rng):
        z = rng.standard_normal(theta.shape[1])
        return theta[1] * np.array([z, (z**2 - 1) / 2])

    y = RNG.normal(size=n)
    result = resample(2500, model=location_scale(y), predictive=pb.PlugIn())
    for name, expected in zip(("mu", "sigma"), literal([y.mean(), y.std()], n, step), strict=True):
        assert distance(flat(result, name), expected) < 0.03


def test_plug_in_stays_inside_the_support():
    with pm.Model() as model:
        pm.Bernoulli("y", pm.Beta("p", 1, 1), observed=np.arange(20) < 3)
    found = flat(resample(2500, model=model, predictive=pb.PlugIn()), "p")
    assert found.min() > 0
    assert stats.kstest(found, stats.beta(3, 17).cdf).statistic < 0.03  # it is Pólya's urn


def test_the_concentration_runs_from_the_bootstrap_to_the_plug_in():
    x = RNG.normal(size=200)
    y = x + x * RNG.normal(size=200)
    model, fit = linear(x, y), stats.linregress(x, y)
    assert_moments(resample(model=model, predictive=pb.PlugIn()), "b", fit.slope, fit.stderr, 0.08)
    sds = [
        flat(resample(150, model=model, predictive=pb.Semiparametric(c)), "b").std()
        for c in (0, 200, np.inf)
    ]
    assert sds[0] > 1.3 * sds[2]
    assert sds[1] ** 2 == pytest.approx((sds[0] ** 2 + sds[2] ** 2) / 2, rel=0.25)


def test_the_default_concentration_follows_the_fit():
    def chosen(y):
        result = resample(5, model=location_scale(y), predictive=pb.Semiparametric())
        return result.posterior.attrs["concentration"]

    assert chosen(NEWCOMB) < 10 < 66 < chosen(stats.norm.ppf((np.arange(66) + 0.5) / 66))


def test_fits_give_densities_and_scores():
    with conjugate(TEN):
        bayes, plug_in = pb.PosteriorPredictive().fit(TEN), pb.PlugIn().fit(TEN)
    evidence = stats.multivariate_normal(np.zeros(10), np.eye(10) + 1).logpdf(TEN)
    assert bayes.prequential == pytest.approx(evidence, abs=0.05)
    law, points = stats.norm(TEN.sum() / 11, (12 / 11) ** 0.5), np.array([0.0, 2, 3])
    np.testing.assert_allclose(bayes.logpdf(points), law.logpdf(points), atol=0.05)
    np.testing.assert_allclose(plug_in.cdf(points), stats.norm.cdf(points, TEN.mean()), atol=1e-3)
    assert plug_in.sample(4000, random_seed=1).std() == pytest.approx(1, abs=0.04)


def test_what_has_no_plug_in_is_refused():
    with pm.Model() as model:
        pb.LossPotential("loss", abs(TEN - pm.Normal("mu")), learning_rate=1)
    with pytest.raises(ValueError, match="LossPotential"):
        resample(model=model, predictive=pb.PlugIn())
    with pytest.raises(ValueError, match="uses no prior"):
        resample(model=conjugate(), predictive=pb.PlugIn(), prior=True)
    with pytest.raises(ValueError, match="cannot honour `groups`"):
        resample(model=conjugate(), predictive=pb.PlugIn(), groups=[0, 0, 1, 1])
