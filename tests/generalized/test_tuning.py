"""What "auto" and ``calibrate`` choose, and what they refuse."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import pymc_postbayes as pb
from pymc_postbayes._model import Parameters
from pymc_postbayes.generalized.importance import Proposal, adapt
from pymc_postbayes.generalized.target import Target
from pymc_postbayes.generalized.terms import read_terms
from tests.models import NEWCOMB, conjugate, flat, linear, location_scale, resample, sample

RNG = np.random.default_rng(0)
X, NOISE = RNG.normal(size=(2, 400))


def moments(model):
    """The mean and sd of each variable under a generalised model, by importance sampling."""
    parameters = Parameters(model)
    transforms = [model.rvs_to_transforms[rv] for rv in parameters.rvs]
    centre, scale = (
        np.hstack([np.ravel(getattr(x, k)) for x in transforms]) for k in ("centre", "scale")
    )
    density = Target(parameters, read_terms(model)).log_density
    found = adapt(density, Proposal(centre, np.diag(scale)), 2048, np.random.default_rng(0))
    return {
        name: (mean := found.weights @ x, np.sqrt(found.weights @ (x - mean) ** 2))
        for name, x in parameters.constrain(found.points).items()
    }


@pytest.fixture(scope="module")
def newcomb():
    return moments(pb.generalize(location_scale()))


def test_the_defaults_on_newcomb(newcomb):
    np.testing.assert_allclose(
        [newcomb["mu"], newcomb["sigma"]], [[27.5, 0.6], [4.8, 0.6]], atol=0.12
    )


@settings(derandomize=True, deadline=None, max_examples=8)
@given(
    st.sampled_from([1e-9, 1.0, 1e9]),
    st.permutations(range(66)),
    st.sampled_from([list, np.float32, np.ma.array, xr.DataArray, lambda x: pd.Series(x, x)]),
)
def test_units_order_and_containers_do_not_matter(newcomb, unit, order, container):
    with pm.Model() as model:
        base = pm.Normal.dist(pm.Normal("mu", 0, 100 * unit), pm.HalfNormal("sigma", 50 * unit))
        observed = container(NEWCOMB[order] * unit)
        pb.Generalized("y", base, loss=pb.MMD(outliers=0.25), observed=observed)
    for name, pair in moments(model).items():
        np.testing.assert_allclose(np.divide(pair, unit), newcomb[name], atol=0.02)


@pytest.mark.parametrize(
    "loss", [None, pb.CvM(), pb.Energy(), pb.BetaDivergence(), pb.KS()], ids=repr
)
def test_weights_tune_as_repeats_do(loss):
    values, counts = np.unique(NEWCOMB, return_counts=True)
    weighted = pb.generalize(location_scale(values), loss, weights=counts)
    repeated = pb.generalize(location_scale(), loss)
    # The simplex that KS needs stops at a tolerance, so rounding can move its rate a little.
    assert weighted["y_learning_rate"].eval() == pytest.approx(
        repeated["y_learning_rate"].eval(), rel=1e-3 if loss == pb.KS() else 1e-6
    )
    np.testing.assert_allclose(*(moments(x)["sigma"] for x in (weighted, repeated)), atol=0.02)


def test_the_sandwich_of_the_log_loss_is_whites_covariance():
    y = 1 + 2 * X + X * NOISE
    design = np.column_stack([np.ones(len(X)), X])
    bread = np.linalg.inv(design.T @ design)
    residuals = y - design @ bread @ design.T @ y
    sds = np.sqrt(np.diag(bread @ (design.T * residuals**2) @ design @ bread))
    found = moments(pb.generalize(linear(X, y), pb.LogLoss()))
    np.testing.assert_allclose([found["a"][1], found["b"][1]], sds, rtol=0.06)


def test_widths_match_the_estimators_own_under_gross_outliers():
    def data(seed):
        return np.random.default_rng(seed).normal(size=300) + 10 * (np.arange(300) < 30)

    fits = np.array(
        [[*moments(pb.generalize(location_scale(data(k)))).values()] for k in range(60)]
    )
    ratios = fits[..., 1].mean(axis=0) / fits[..., 0].std(axis=0, ddof=1)
    assert ((ratios > 0.8) & (ratios < 1.25)).all()
    np.testing.assert_allclose(fits[..., 0].mean(axis=0), [0, 1], atol=0.04)


def test_each_variable_gets_its_own_loss_and_rate():
    with pm.Model() as model:
        mu = pm.Normal("mu", 0, 10)
        pm.Normal("near", mu, 1, observed=NOISE)
        pm.Normal("far", mu, 1, observed=3 * X)
    robust = pb.generalize(model, {"near": pb.LogLoss(), "far": pb.LogLoss()})
    rates = pb.calibrate(robust)["learning_rate"]
    np.testing.assert_allclose(rates, [1 / NOISE.var(), 1 / (3 * X).var()], rtol=0.02)


def test_the_methods_agree_where_the_model_is_right():
    model = pb.generalize(linear(X, 2 * X + NOISE), pb.LogLoss())
    for method in ("magnitude", "coverage", "predictive", "sandwich"):
        table = pb.calibrate(model, method=method)
        assert table.loc["y", "method"] == method
        assert table.loc["y", "learning_rate"] == model["y_learning_rate"].eval()
        assert table.loc["y", "learning_rate"] == pytest.approx(1, rel=0.25)


def test_coverage_finds_the_rate_of_a_wrong_scale_and_repeats_on_workers():
    model = pb.generalize(conjugate(3 * NOISE), pb.LogLoss(), learning_rate=1.0)
    assert pb.calibrate(model).loc["y", "learning_rate"] == 1
    table = pb.calibrate(model, method="coverage")
    assert table.loc["y", "learning_rate"] == pytest.approx(1 / (3 * NOISE).var(), rel=0.15)
    pd.testing.assert_frame_equal(pb.calibrate(model, method="coverage", cores=2), table)


def test_prediction_lowers_the_rate_until_the_predictive_is_wide_enough():
    y = 2 * NOISE[:60]
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, 100), 1, observed=y)
    rate = pb.calibrate(pb.generalize(model, pb.LogLoss()), method="predictive")[
        "learning_rate"
    ].item()
    best = 1 / (len(y) * (y.var() - 1))  # the posterior then supplies the missing variance
    assert best / 2 < rate < 4 * best


def test_a_refused_calibration_changes_nothing():
    model = pb.generalize(linear(X, X + NOISE))
    before = model["y_learning_rate"].eval()
    with pytest.raises(ValueError, match="sandwich"):
        pb.calibrate(model, method="best")
    pm.set_data({"y_obs": np.ones(len(X))}, model=model)
    with pytest.raises(ValueError, match="all equal"):
        pb.calibrate(model)
    assert model["y_learning_rate"].eval() == before
    with pytest.raises(ValueError, match="no loss"):
        pb.calibrate(conjugate())


def test_many_slopes_do_not_escape_to_the_flat():
    x = np.random.default_rng(1).normal(size=(600, 30))
    with pm.Model() as model:
        logits = x @ pm.Normal("b", 0, 5, shape=30)
        pm.Bernoulli(
            "y", logit_p=logits, observed=x[:, 0] + np.random.default_rng(2).logistic(size=600) > 0
        )
    draws = flat(sample(pb.generalize(model), 300, tune=300), "b")
    errors = (draws.mean(axis=0) - (np.arange(30) == 0)) / draws.std(axis=0)
    assert np.abs(errors).max() < 3
    assert draws.std(axis=0).max() < 0.2


def test_weakly_curved_scales_keep_the_spread_of_their_minimiser():
    y = 5 * NOISE[:270] + np.where(np.arange(270) < 100, 55, 80)
    with pm.Model() as model:
        means = pm.Normal("m1", 55, 10), pm.Normal("m2", 80, 10)
        sigmas = pm.HalfNormal("s1", 10), pm.HalfNormal("s2", 10)
        share = pm.Beta("w", 2, 2)
        pm.NormalMixture("y", [share, 1 - share], pt.stack(means), pt.stack(sigmas), observed=y)
    robust = pb.generalize(model)
    resampled = resample(100, model=robust)
    for name, (mean, sd) in moments(robust).items():
        assert mean == pytest.approx(flat(resampled, name).mean(), abs=0.5 * sd)
        assert sd == pytest.approx(flat(resampled, name).std(), rel=0.3)


def test_a_parameter_that_the_loss_hardly_feels_does_not_set_the_rate():
    with pm.Model() as model:
        pm.StudentT(
            "y",
            pm.Gamma("nu", 2, 0.1),
            mu=pm.Normal("mu", 0, 9),
            sigma=pm.HalfNormal("s", 5),
            observed=np.linspace(-2, 2, 30),
        )
    assert moments(pb.generalize(model))["mu"][1] == pytest.approx(1.2 / 30**0.5, rel=0.45)


def test_a_stein_posterior_stays_off_wide_laws():
    mean, sd = moments(pb.generalize(location_scale(NOISE[:50]), pb.KSD()))["sigma"]
    assert abs(mean - NOISE[:50].std()) < 2 * sd < 0.6


def test_mislabelled_leverage_points_do_not_flatten_a_logistic_slope():
    labels = X + RNG.logistic(size=len(X)) > 0
    x, labels = np.append(X, np.full(40, 10.0) + X[:40]), np.append(labels, np.zeros(40, bool))
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=pm.Normal("a", 0, 5) + pm.Normal("b", 0, 5) * x, observed=labels)
    mean, sd = moments(pb.generalize(model))["b"]
    assert abs(mean - 1) < 2.5 * sd < 0.5


@pytest.mark.parametrize("kind", ["separated", "collinear"])
def test_what_the_loss_leaves_open_stays_as_wide_as_the_prior_says(kind):
    with pm.Model() as model:
        a, b = pm.Normal("a", 0, 2), pm.Normal("b", 0, 2)
        if kind == "separated":
            pm.Bernoulli("y", logit_p=a + b * X[:60], observed=X[:60] > 0)
        else:
            pm.Normal("y", (a + b) * X, 1, observed=X + NOISE)
    robust = pb.generalize(model)
    assert 0.2 < robust["y_learning_rate"].eval() < 20
    mean, sd = moments(robust)["b"]
    bayes = flat(resample(model=model), "b")
    assert mean == pytest.approx(bayes.mean(), abs=1.2 * bayes.std())
    assert sd == pytest.approx(bayes.std(), rel=0.3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"learning_rate": -1}, "learning_rate of 'y'"),
        ({"learning_rate": np.nan}, "learning_rate of 'y'"),
        ({"learning_rate": np.inf}, "learning_rate of 'y'"),
        ({"observed": [2, 2, 2, 2]}, "all equal.*learning_rate"),
        ({"observed": [2, 2, 2, 2], "learning_rate": 1}, "'y'.*bandwidth"),
        ({"observed": [1, np.nan, 3]}, "'y' holds nan at position 1"),
        ({"observed": [1, 2, np.inf]}, "'y' holds inf at position 2"),
        ({"observed": np.ma.masked_equal([1, 2, 3], 3)}, "position 2"),
        ({"observed": []}, "'y' has no rows"),
        ({"observed": [1, "two"]}, "'y' holds 'two' at position 1"),
        ({"weights": [1, 1]}, "weights of y.*4 rows"),
        ({"weights": [1, -1, 1, 1]}, "position 1"),
        ({"target": "averaged"}, "simulations=m"),
    ],
)
def test_bad_input_is_named_and_leaves_the_model_unchanged(options, message):
    with pm.Model() as model:
        base = pm.Normal.dist(pm.Normal("mu"), 1)
        with pytest.raises(ValueError, match=message):
            pb.Generalized("y", base, **{"loss": pb.MMD(), "observed": [1, 2, 3, 6]} | options)
    assert list(model.named_vars) == ["mu"]


def test_gaps_that_pymc_would_impute_are_refused():
    with pytest.warns(pm.exceptions.ImputationWarning):
        model = conjugate([1, np.nan, 3, 4])
    for call in (pb.generalize, lambda x: pb.sample_martingale(model=x)):
        with pytest.raises(ValueError, match="'y' holds nan at position 1"):
            call(model)


def test_dependent_data_take_only_a_tempered_likelihood():
    with pm.Model() as model:
        init = pm.Normal.dist()
        pm.AR("y", pm.Normal("rho", shape=1), sigma=1, init_dist=init, observed=NOISE)
    for loss in (None, pb.LogLoss()):
        with pytest.raises(ValueError, match="depend on one another"):
            pb.generalize(model, loss)
    with pytest.raises(ValueError, match="depend on one another"):
        pb.sample_martingale(model=model)
    tempered, point = pb.generalize(model, pb.LogLoss(), learning_rate=0.5), {"rho": [0.3]}
    whole, half = (x.compile_fn(x.datalogp)(point) for x in (model, tempered))
    assert half == pytest.approx(whole / 2)


def test_one_number_is_no_vector_of_losses():
    with pm.Model(), pytest.raises(ValueError, match="one for each observation"):
        pb.LossPotential("loss", pt.abs(NOISE - pm.Normal("mu")).sum())
