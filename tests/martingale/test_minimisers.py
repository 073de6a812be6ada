"""Each route's minimisers, against independent solvers on the same weights."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import optimize, special, stats
from sklearn.linear_model import PoissonRegressor, QuantileRegressor

import pymc_postbayes as pb
from pymc_postbayes.martingale.estimator import Estimator
from pymc_postbayes.predictives.base import Population
from tests.models import NEWCOMB, assert_moments, conjugate, flat, linear, location_scale, resample

RNG = np.random.default_rng(0)
X, NOISE = RNG.normal(size=(300, 3)), RNG.normal(size=300)
WEIGHTS = RNG.dirichlet(np.ones(300), 12)


def read(model, weights=WEIGHTS, **options):
    estimator = Estimator(model, **options)
    thetas, converged = estimator.read(Population(weights), np.random.default_rng(0))
    assert converged.all()
    return estimator.parameters.constrain(thetas)


def assert_same(found, expected, within=0.02):
    np.testing.assert_array_less(np.abs(found - expected) / np.std(expected, axis=0), within)


def coefficients(solver, y):
    return np.array([solver.fit(X, y, sample_weight=300 * w).coef_.ravel().copy() for w in WEIGHTS])


@pytest.mark.parametrize("backend", [None, "jax"])
@pytest.mark.parametrize("units", [[1, 1, 1], [1e-9, 1, 1e9]])
def test_logistic(backend, units):
    y = X @ [1, -1, 0.5] + RNG.logistic(size=300) > 0
    with pm.Model() as model:
        slopes = pm.Normal("b", 0, 5 / np.array(units))
        pm.Bernoulli("y", logit_p=pm.Normal("a") + (X * units) @ slopes, observed=y)
    signed = (2 * y[:, None] - 1) * np.column_stack([X, np.ones(300)])
    expected = [
        optimize.minimize(
            lambda b, w=w: -w @ special.log_expit(signed @ b), np.zeros(4), tol=1e-9
        ).x[:3]
        for w in WEIGHTS
    ]
    assert_same(read(model, backend=backend)["b"] * units, np.array(expected))


def test_poisson():
    y = RNG.poisson(np.exp(1 + X @ [0.3, 0, -0.3]))
    with pm.Model() as model:
        pm.Poisson("y", pt.exp(pm.Normal("a") + X @ pm.Normal("b", shape=3)), observed=y)
    solver = PoissonRegressor(alpha=0, solver="newton-cholesky", tol=1e-10)
    assert_same(read(model)["b"], coefficients(solver, y))


def test_a_loss_with_corners():
    y = X @ [1, 2, 3] + NOISE
    with pm.Model() as model:
        error = y - pm.Normal("a", 0, 10) - X @ pm.Normal("b", 0, 10, shape=3)
        pb.LossPotential("pinball", pt.maximum(0.8 * error, -0.2 * error))
    assert_same(read(model)["b"], coefficients(QuantileRegressor(quantile=0.8, alpha=0), y), 0.1)


def test_a_mean_and_covariance():
    with pm.Model() as model:
        chol, _, _ = pm.LKJCholeskyCov("c", n=3, eta=2, sd_dist=pm.HalfNormal.dist(2, shape=3))
        pm.MvNormal("y", pm.Normal("m", 0, 5, shape=3), chol=chol, observed=X)
    found = read(model)
    assert_same(found["m"], WEIGHTS @ X)
    assert_same(
        found["c_stds"] ** 2,
        np.array([np.cov(X.T, aweights=w, ddof=0).diagonal() for w in WEIGHTS]),
    )


def test_a_far_bound_does_not_spoil_the_gradient():
    with pm.Model() as model:
        mu, sigma = pm.Normal("mu", 0, 10), pm.HalfNormal("sigma", 5)
        pm.TruncatedNormal("y", mu, sigma, lower=-20, upper=200, observed=NOISE)
    assert_same(read(model, prior=False)["mu"], WEIGHTS @ NOISE)
    found, plain = (read(x, loss=pb.MMD(), prior=False) for x in (model, location_scale(NOISE)))
    assert_same(found["sigma"], plain["sigma"], 0.05)


def test_mmd_against_its_formula():
    def loss(theta, w):
        cross = w @ stats.norm.pdf(NOISE, theta[0], np.hypot(1, theta[1])) * np.sqrt(2 * np.pi)
        return (1 + 2 * theta[1] ** 2) ** -0.5 - 2 * cross

    expected = np.array([optimize.minimize(loss, [0, 1], (w,), tol=1e-9).x for w in WEIGHTS])
    found = read(location_scale(NOISE), loss=pb.MMD(bandwidth=1))
    assert_same(np.column_stack([found["mu"], found["sigma"]]), expected)


def test_each_draw_finds_its_own_best_mode():
    y = np.append(NOISE[:150] - 5, 5 - NOISE[:150])
    found = read(conjugate(y), loss=pb.MMD(bandwidth=1), prior=False)["mu"]
    grid = np.linspace(-7, 7, 2801)
    best = grid[(WEIGHTS @ stats.norm.pdf(y[:, None], grid, 2**0.5)).argmax(axis=1)]
    assert best.min() < 0 < best.max()
    np.testing.assert_allclose(found, best, atol=0.01)


def test_a_mixture_keeps_its_labels():
    y = NOISE + np.where(np.arange(300) < 150, -2, 2)
    with pm.Model() as model:
        shares, means = pm.Dirichlet("w", np.ones(2)), pm.Normal("m", 0, 5, shape=2)
        pm.NormalMixture("y", shares, means, pm.HalfNormal("s", 3, shape=2), observed=y)
    means = flat(resample(100, model=model), "m")
    np.testing.assert_allclose(np.sort(means.mean(axis=0)), [-2, 2], atol=0.25)
    assert means.std(axis=0).max() < 0.16


@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e9])
def test_newcomb(unit):
    result = resample(1000, model=location_scale(NEWCOMB * unit, unit))
    assert_moments(result, "mu", 26.21 * unit, 1.30 * unit, 0.06)
    assert_moments(result, "sigma", 10.13 * unit, 3.10 * unit, 0.06)
    assert result.sample_stats["converged"].all()
    assert result.posterior.attrs["prior"] == 0


def test_the_prior_plays_no_part_however_far_it_is():
    found = read(conjugate(1e5 + NOISE))["mu"]
    assert_same(found, 1e5 + WEIGHTS @ NOISE)


def test_predicting_does_not_change_the_draws():
    model = conjugate()
    result = resample(20, model=model)
    pm.sample_posterior_predictive(result, model, progressbar=False)
    np.testing.assert_array_equal(flat(resample(20, model=model), "mu"), flat(result, "mu"))
    assert pb.generalize(model, pb.LogLoss(), learning_rate=1).compile_logp()({"mu": 0}) < -25


def test_weights_are_repeats_in_the_bandwidth_too():
    values, counts = np.unique(NEWCOMB, return_counts=True)
    weighted = resample(50, model=location_scale(values), weights=counts, loss=pb.MMD())
    repeated = resample(50, model=location_scale(np.sort(NEWCOMB)), loss=pb.MMD())
    np.testing.assert_allclose(flat(weighted, "sigma"), flat(repeated, "sigma"), atol=0.01)


def test_a_wrong_noise_model_gets_whites_standard_error():
    x = X[:, 0]
    y, centred = x + x * NOISE, x - x.mean()
    fit = stats.linregress(x, y)
    white = np.linalg.norm(centred * (y - fit.intercept - fit.slope * x)) / (centred @ centred)
    assert white > 1.4 * fit.stderr
    assert_moments(resample(model=linear(x, y)), "b", fit.slope, white, 0.1)


def test_variables_on_one_dimension_are_resampled_together():
    def correlation(dims):
        with pm.Model(coords={"row": range(300)}) as model:
            for name, y in {"a": NOISE, "b": NOISE + X[:, 0]}.items():
                pm.Normal(f"y_{name}", pm.Normal(name), 1, observed=y, dims=dims)
        result = resample(model=model)
        return np.corrcoef(flat(result, "a"), flat(result, "b"))[0, 1]

    assert correlation("row") == pytest.approx(np.corrcoef(NOISE, NOISE + X[:, 0])[0, 1], abs=0.04)
    assert abs(correlation(None)) < 0.08


def test_a_simulator_gets_the_mmd_posterior_bootstrap():
    with pm.Model() as model:
        parameters = pm.Normal("mu", 0, 100), pm.HalfNormal("sigma", 50)
        pm.Simulator(
            "y", lambda rng, a, b, size: rng.normal(a, b, size), *parameters, observed=NEWCOMB
        )
    exact, found = (
        resample(model=location_scale(), loss=pb.MMD(outliers=0.25)),
        resample(model=model),
    )
    for name in ("mu", "sigma"):
        assert_moments(found, name, flat(exact, name).mean(), flat(exact, name).std())


def test_a_wall_in_the_prior_holds():
    with pm.Model() as model:
        mu = pm.Normal("mu", 0, 5, initval=1.0)
        pm.Potential("wall", pt.switch(mu > 0, 0, -np.inf))
        pm.Normal("y", mu, 1, observed=NOISE - NOISE.mean() + 0.1)
    with pytest.warns(UserWarning, match="did not converge"):
        result = resample(model=model)
    assert flat(result, "mu").min() >= 0
    assert (flat(result, "mu") < 1e-3).mean() == pytest.approx(
        special.ndtr(-0.1 * 300**0.5 / NOISE.std()), abs=0.02
    )


def test_what_cannot_be_minimised_is_refused():
    with pm.Model() as model:
        pm.Normal("y", pm.Poisson("k", 3), 1, observed=NOISE)
    with pytest.raises(ValueError, match=r"\['k'\] take whole numbers"):
        resample(model=model)
    with pm.Model() as model:
        pm.Potential("likelihood", -((pm.Normal("mu") - NOISE) ** 2).sum())
    with pytest.raises(ValueError, match="LossPotential"):
        resample(model=model)
