"""What every predictive must do, ours and the user's alike."""

import numpy as np
import pytest

import pymc_postbayes as pb
from tests.models import flat, location_scale, resample

Y = np.random.default_rng(0).normal(3, 1, 60)


class RunningNormal(pb.Predictive):
    """The Bayes predictive for a Normal mean under a flat prior, plus an optional drift."""

    def __init__(self, drift=0.0):
        self.drift = drift

    def fit(self, observed, covariates=None):
        self.mean, self.count = observed.mean(), len(observed)
        return self

    def draw(self, rng, covariates):
        return self.mean + self.drift + rng.standard_normal() * (1 + 1 / self.count) ** 0.5

    def update(self, value, covariates):
        self.count += 1
        self.mean += (value - self.mean) / self.count


FREE = [
    pb.BayesianBootstrap(),
    pb.Copula(),
    pb.NewtonMixture(),
    pb.QuantileFunction(),
    RunningNormal(),
]
ALL = [*FREE, pb.PlugIn(), pb.Semiparametric(), pb.PosteriorPredictive()]


def name(predictive):
    return type(predictive).__name__


def source(predictive):
    return {"observed": Y} if predictive in FREE else {"model": location_scale(Y)}


@pytest.mark.parametrize("predictive", ALL, ids=name)
def test_it_is_a_martingale(predictive):
    assert pb.check_martingale(predictive, draws=600, **source(predictive)).passed


def test_a_drift_is_caught():
    check = pb.check_martingale(RunningNormal(drift=0.2), Y, draws=600)
    assert not check.passed
    assert check.drift > 0.05


@pytest.mark.parametrize("predictive", ALL, ids=name)
def test_a_models_mean_has_about_the_standard_error_along_its_path(predictive):
    result = resample(100, model=location_scale(Y), predictive=predictive, paths=True)
    mu, error = flat(result, "mu"), Y.std() / 60**0.5
    assert mu.mean() == pytest.approx(Y.mean(), abs=0.4 * error)
    assert 0.85 * error < mu.std() < 1.9 * error
    np.testing.assert_allclose(result.paths["mu"].isel(step=0), Y.mean(), atol=0.01)
    np.testing.assert_array_equal(result.paths["mu"].isel(step=-1), result.posterior["mu"])


@pytest.mark.parametrize("predictive", ALL, ids=name)
def test_a_finite_population_is_known_but_for_its_unseen_values(predictive):
    options = {"predictive": predictive, "statistics": ["mean"], "population": 64} | source(
        predictive
    )
    first, again = (flat(resample(200, **options), "mean") for _ in range(2))
    np.testing.assert_array_equal(first, again)
    assert first.std() == pytest.approx(2 * Y.std() / 64, rel=0.25)


def test_the_users_predictive_reaches_its_exact_limit():
    found = flat(resample(300, observed=Y, statistics=["mean"], predictive=RunningNormal()), "mean")
    assert found.std() == pytest.approx(60**-0.5, rel=0.06)


def test_a_class_or_a_bare_fit_is_refused():
    class Forgetful:
        def fit(self, observed, covariates=None):
            self.mean = observed.mean()

    with pytest.raises(TypeError, match="brackets"):
        resample(observed=Y, statistics=["mean"], predictive=pb.Copula)
    with pytest.raises(TypeError, match="must return a state"):
        resample(observed=Y, statistics=["mean"], predictive=Forgetful())
