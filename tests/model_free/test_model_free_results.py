"""The model-free predictives as users meet them: results, calibration, hard data and plots."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import pymc_postbayes as pb

RNG = np.random.default_rng(0)
Z, X = RNG.normal(size=200), RNG.uniform(size=200)
Y = 1 + 4 * X + 0.5 * Z
ALL = [pb.Copula, pb.NewtonMixture, pb.QuantileFunction]
HARD = {
    "ties": Z.round(1),
    "counts": RNG.poisson(2, 200),
    "scores": RNG.integers(1, 6, 200),
    "bounded": X,
    "heavy": RNG.standard_cauchy(200),
    "wild": np.append(Z, 1e6),
    "apart": np.where(X < 0.5, 0, 100) + 0.1 * Z,
    "offset": 1e9 + Z,
    "many counts": RNG.poisson(3, 5000),
}


def sample(predictive, observed=None, draws=200, **options):
    options = {"chains": 1, "cores": 1, "random_seed": 1, "progressbar": False} | options
    return pb.sample_martingale(draws, predictive=predictive, observed=observed, **options)


def drawn(predictive, observed, name, **options):
    return sample(predictive, observed, **options).posterior[name].values[0]


@pytest.mark.parametrize("kind", ALL)
@pytest.mark.parametrize("name", HARD)
def test_hard_data_are_followed(kind, name):
    y = HARD[name]
    fit, points = kind().fit(y), np.unique(y)
    seen = np.searchsorted(np.sort(y), points, side="right") / len(y)
    assert np.abs(fit.cdf(points) - seen).max() < 1.36 / np.sqrt(len(y))  # Kolmogorov's 5% point
    assert np.isfinite(fit.logpdf(y)).all()
    curves = fit.simulate(np.random.default_rng(1), 50, np.inf, 0, False, False).curves
    if kind is pb.QuantileFunction:
        assert (np.diff(curves["quantile"]) >= 0).all()
    else:
        total = curves["pdf"].sum(1) if fit.lattice else np.trapezoid(curves["pdf"], fit.grid)
        np.testing.assert_allclose(total, 1, atol=0.03)


@pytest.mark.parametrize("kind", ALL[:2])
@pytest.mark.parametrize("y", [Z[:5], np.exp(Z), np.append(Z, 5 + Z / 5)], ids=["5", "skew", "two"])
def test_each_density_integrates_to_its_cdf(kind, y):
    posterior = sample(kind(), y).posterior
    np.testing.assert_allclose(posterior["pdf"].integrate("grid"), 1, atol=0.01)
    np.testing.assert_allclose(
        posterior["pdf"].cumulative_integrate("grid"), posterior["cdf"], atol=0.01
    )


def test_conditional_and_joint_densities_integrate_to_one():
    pdf = sample(pb.Copula(), Y, covariates=X, draws=30).posterior["pdf"]
    np.testing.assert_allclose(pdf.integrate("grid"), 1, atol=0.01)
    joint = sample(pb.Copula(), np.column_stack([Z, Z + 3 * X]), draws=10).posterior["pdf"]
    mesh = joint.drop_vars("grid").set_index(grid=["grid_0", "grid_1"]).unstack("grid")
    np.testing.assert_allclose(mesh.integrate(["grid_0", "grid_1"]), 1, atol=0.02)


@pytest.mark.parametrize("kind", ALL)
@pytest.mark.parametrize(
    "law", [stats.norm(), stats.gamma(2), stats.lognorm(1)], ids=["normal", "gamma", "lognormal"]
)
def test_intervals_cover(kind, law):
    levels, covered = np.array([0.1, 0.5, 0.9]), []
    points, quantiles = law.ppf(levels), kind is pb.QuantileFunction
    predictive, truth = (kind(levels), points) if quantiles else (kind(grid=points), levels)
    for seed in range(200 if quantiles else 100):
        rng = np.random.default_rng(seed)
        fit = predictive.fit(law.rvs(150, random_state=rng))
        curves = fit.simulate(rng, 100, np.inf, 0, False, False).curves
        low, high = np.quantile(curves["quantile" if quantiles else "cdf"], [0.05, 0.95], axis=0)
        covered.append((low < truth) & (truth < high))
    assert (np.mean(covered, axis=0) >= 0.8).all()


@pytest.mark.parametrize("kind", ALL)
@settings(derandomize=True, max_examples=6, deadline=None)
@given(
    st.integers(0, 100),
    st.sampled_from([1e-9, 1e9]),
    st.sampled_from([list, pd.Series, np.ma.array]),
)
def test_units_order_containers_and_weights_do_not_matter(kind, seed, unit, container):
    rng = np.random.default_rng(seed)
    y, weights, order = rng.gamma(2, size=40), rng.integers(0, 3, 40), rng.permutation(40)
    plain = kind().fit(y.repeat(weights))
    other = kind().fit(container(unit * y[order]), weights=weights[order])
    np.testing.assert_allclose(other.cdf(unit * y), plain.cdf(y), atol=1e-4)
    shift = weights.sum() * np.log(unit)
    assert other.prequential + shift == pytest.approx(plain.prequential, abs=0.01)


@pytest.mark.parametrize("kind", ALL)
def test_samples_follow_the_cdf_and_the_score_is_in_the_data_units(kind):
    fit = kind().fit(50 * Z)
    assert stats.kstest(fit.sample(4000, random_seed=0), fit.cdf).statistic < 0.03
    assert fit.prequential / 200 == pytest.approx(stats.norm.logpdf(50 * Z, 0, 50).mean(), abs=0.1)


def test_conditional_and_joint_samples():
    for kind in (pb.Copula, pb.QuantileFunction):
        values = kind().fit(Y, X).sample(4000, [0.2, 0.8], random_seed=0)
        np.testing.assert_allclose(values.mean(axis=0), [1.8, 4.2], atol=0.15)
    fit = pb.Copula(permutations=1).fit(np.column_stack([X, Y]))
    uniforms = fit.cdf(fit.sample(3000, random_seed=0))
    assert stats.kstest(uniforms, stats.uniform.cdf).statistic.max() < 0.03


@pytest.mark.parametrize("kind", ALL)
def test_statistics_populations_and_paths(kind):
    error = Z.std() / np.sqrt(200)
    limit = drawn(kind(), Z, "mean", statistics=["mean"], draws=1000)
    assert limit.mean() == pytest.approx(Z.mean(), abs=0.5 * error)
    assert 0.9 * error < limit.std() < 2 * error
    # Of a population of 220, only twenty values are unknown.
    result = sample(kind(), Z, statistics=["mean"], population=220, paths=True, draws=1000)
    assert result.posterior["mean"].values.std() == pytest.approx(Z.std() * 20**0.5 / 220, rel=0.2)
    np.testing.assert_allclose(result.paths["mean"].isel(step=-1), result.posterior["mean"])


@pytest.mark.parametrize("kind", [pb.Copula, pb.QuantileFunction])
@pytest.mark.parametrize("population", [None, 600])
def test_a_regression_model_agrees_with_least_squares(kind, population):
    with pm.Model():
        line = pm.Normal("a", 0, 10) + pm.Normal("b", 0, 10) * X
        pm.Normal("y", line, pm.HalfNormal("s", 5), observed=Y)
        result = sample(kind(), covariates=X, population=population, draws=60)
    ols = stats.linregress(X, Y)
    assert result.posterior["b"].values.mean() == pytest.approx(ols.slope, abs=0.7 * ols.stderr)
    assert 0.6 * ols.stderr < result.posterior["b"].values.std() < 2 * ols.stderr
    assert result.posterior["s"].values.mean() == pytest.approx(0.5 * Z.std(), rel=0.06)


@pytest.mark.parametrize("kind", ALL)
def test_positive_data_and_shares_stay_such(kind):
    def logit(values, weights):
        return weights @ special.logit(values)

    found = drawn(kind(), X, "logit", statistics={"logit": logit})
    assert found.mean() == pytest.approx(special.logit(X).mean(), abs=0.15)


def test_joint_correlation():
    def correlation(values, weights):
        covariance = np.cov(values.T, aweights=weights)
        return covariance[0, 1] / np.sqrt(np.diag(covariance).prod())

    table = np.column_stack([X, Y])
    found = drawn(pb.Copula(grid=table[:1]), table, "r", statistics={"r": correlation}, draws=40)
    low, high = np.quantile(found, [0.05, 0.95])
    assert low < np.corrcoef(X, Y)[0, 1] < high < low + 0.06


def test_categories_and_constants_as_covariates():
    group = np.arange(200) % 3
    y, error = group**2 + Z, np.sqrt(3 / 200)
    means = drawn(pb.Copula(), y, "regression", covariates=np.column_stack([group, np.ones(200)]))
    np.testing.assert_allclose(
        means.mean(axis=0), [y[group == k].mean() for k in range(3)], atol=1.5 * error
    )
    assert ((0.9 * error < means.std(axis=0)) & (means.std(axis=0) < 2.2 * error)).all()
    np.testing.assert_allclose(
        pb.Copula().fit(Z, np.ones(200)).cdf(X, [1]), pb.Copula().fit(Z).cdf(X)
    )


def test_classes_are_never_certain_and_may_be_many():
    chance = drawn(pb.Copula(at=[0.1]), X > 0.5, "probability", covariates=X, draws=1000)
    assert 0.003 < np.quantile(chance, 0.95) < 0.1
    x = np.random.default_rng(1).normal(size=2500)
    labels = np.random.default_rng(2).random(2500) < special.expit(x)
    chance = drawn(pb.Copula(at=[-1, 1], permutations=3), labels, "probability", covariates=x)
    assert (np.abs(chance.mean(axis=0) - special.expit([-1, 1])) < 3 * chance.std(axis=0)).all()


def test_quantile_regression_finds_a_fan_of_lines():
    rng, levels = np.random.default_rng(1), [0.1, 0.5, 0.9]
    x = rng.uniform(1, 5, 2000)
    result = sample(
        pb.QuantileFunction(levels, at=[0, 9]), 2 + x * rng.gamma(2, size=2000), covariates=x
    )
    beta = result.posterior["beta"].values[0]
    assert (np.abs(beta.mean(0) - [[2] * 3, stats.gamma(2).ppf(levels)]) < 3 * beta.std(0)).all()
    assert (result.posterior["quantile"].diff("level") >= 0).all()


GAP = np.where(Z > 0, X, 9 + X)
REFUSED = [
    *[(kind, np.ones(20), None, "constant") for kind in ALL],
    *[(kind, Z[:3], None, "at least") for kind in ALL],
    *[(kind, np.append(Z, np.nan), None, "position 200") for kind in ALL],
    *[(kind, Z.clip(0), None, "point mass") for kind in ALL],
    (pb.Copula, Z > 0, None, "two values"),
    (pb.Copula, Z[:40], RNG.normal(size=(40, 30)), "at least 93"),
    (pb.Copula, np.column_stack([Z, 2 * Z]), None, "follows exactly"),
    (pb.Copula, np.arange(60_000.0), np.arange(60_000.0), "quadratic"),
    (pb.Copula, Z, X[:9], "shapes|row"),
    (lambda: pb.Copula(at=[1.5]), Y, X, "too far"),
    (lambda: pb.Copula(at=[5]), GAP + Z, GAP, "too far"),
    (lambda: pb.Copula(at=[[0.1, 9]]), Y, np.column_stack([X, 10 * X + Z / 3]), "too far"),
    (lambda: pb.Copula(rho=1), Z, None, "between 0 and 1"),
    (lambda: pb.Copula(permutations=-1), Z, None, "permutations"),
    (pb.NewtonMixture, Y, X, "no covariates"),
    (pb.NewtonMixture, np.exp(4 * Z), None, "No mixture"),
    (lambda: pb.NewtonMixture("poisson"), Z, None, "not whole"),
    (pb.QuantileFunction, Y, np.column_stack([X, 2 * X]), "collinear"),
    (pb.QuantileFunction, Y, np.append(X[1:], 1e6), "Row 199"),
    (pb.QuantileFunction, HARD["counts"], X, "counts"),
    (lambda: pb.QuantileFunction([0.001]), Z, None, "levels"),
]


@pytest.mark.parametrize(("make", "y", "x", "cause"), REFUSED, ids=[case[3] for case in REFUSED])
def test_refusals_name_the_cause(make, y, x, cause):
    with pytest.raises(ValueError, match=cause):
        sample(make(), y, covariates=x)


def axes_of(*args, **options):
    figure = pb.plot_band(*args, backend="matplotlib", **options).viz["figure"].item()
    plt.close(figure)
    return figure.axes


def test_the_band_is_the_pointwise_interval():
    result = sample(pb.Copula(grid=[-1, 0.5, 1, 3]), Z)
    [ax] = axes_of(result, "cdf", ci_prob=0.8)
    cdf = result.posterior["cdf"].values[0]
    np.testing.assert_allclose(ax.lines[0].get_ydata(), cdf.mean(axis=0))
    outline = ax.collections[0].get_paths()[0].vertices[:, 1]
    np.testing.assert_allclose(np.unique(outline), np.unique(np.quantile(cdf, [0.1, 0.9], axis=0)))


def test_bands_of_regressions_and_joint_densities():
    result = sample(pb.Copula(), GAP + Z, covariates=GAP, draws=20)
    assert len(axes_of(result)[0].lines) == 2  # nothing is drawn across the gap
    assert len(axes_of(result, "pdf", coords={"at": [0.4, 9.5]})[0].lines) == 2
    result = sample(pb.QuantileFunction(), Y, covariates=X, draws=20)
    assert len(axes_of(result)[0].lines) == 5
    assert [ax.get_title() for ax in axes_of(result, "beta")] == ["beta[intercept]", "beta[x0]"]
    for ax in axes_of(sample(pb.Copula(), np.column_stack([X, Z]), draws=5)):
        assert np.trapezoid(*ax.lines[0].get_data()[::-1]) == pytest.approx(1, abs=0.02)
    with pytest.raises(ValueError, match="must be a curve"):
        pb.plot_band(result, "pdf")
