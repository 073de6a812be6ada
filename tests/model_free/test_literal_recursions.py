"""Fits and fast routes against the literal recursions."""

import numpy as np
import pytest
from scipy import special, stats

import pymc_postbayes as pb
from pymc_postbayes._numerics import copula, copula_gradient, normal
from pymc_postbayes._numerics.trend import Trend
from tests.model_free import literal

RNG = np.random.default_rng(0)
X = RNG.uniform(size=(60, 2))
Y = np.sin(5 * X[:, 0]) + (0.2 + 0.4 * X[:, 1]) * RNG.normal(size=60)
LEVELS = np.array([0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99])
DRAWS = 8000  # two such samples of one law are further than KS 0.04 apart once in 180,000 times


def curves(fit, last=np.inf, draws=DRAWS, jax=False):
    return fit.simulate(np.random.default_rng(1), draws, last, 0, False, jax).curves


def ks(ours, theirs):
    return stats.ks_2samp(ours, theirs, method="asymp").statistic.max()


def quantiles_of(fit, *covariates):
    points = np.linspace(-6, 6, 2000)
    return np.interp(LEVELS, fit.cdf(points, *covariates), points)


def test_normal_functions():
    for score in np.linspace(-20, 20, 81):
        tails = special.ndtr([score, -score])
        np.testing.assert_allclose(normal.tails(score), tails, rtol=1e-7)
        assert normal.probit(*tails) == pytest.approx(score, abs=1e-6)


def test_density_is_the_mean_over_orders():
    orders, points = [RNG.permutation(60) for _ in range(3)], np.linspace(-3, 3, 31)
    fit = pb.Copula(rho=0.9, permutations=orders).fit(Y)
    fits = [literal.copula_fit(Y[order, None], points[:, None], 0.9) for order in orders]
    cdf, pdf, score = (np.mean(part, axis=0) for part in zip(*fits, strict=True))
    np.testing.assert_allclose(fit.cdf(points), cdf[:, 0], atol=1e-4)
    np.testing.assert_allclose(np.exp(fit.logpdf(points)), pdf, atol=1e-4)
    assert fit.prequential == pytest.approx(score, abs=1e-3)


def test_tabulated_fit_of_many_rows():
    y, points = np.random.default_rng(2).gamma(4, size=3000), np.linspace(0.5, 12, 24)
    fit = pb.Copula(rho=0.9, permutations=0).fit(y)
    # The published program's clipping is kept only for data that it could fit.
    cdf, pdf, score = literal.copula_fit(y[:, None], points[:, None], 0.9, floor=0.0)
    np.testing.assert_allclose(fit.cdf(points), cdf[:, 0], atol=1e-3)
    np.testing.assert_allclose(np.exp(fit.logpdf(points)), pdf, atol=1e-3)
    assert fit.prequential == pytest.approx(score, abs=1)


def test_conditional_fit():
    points, at = RNG.normal(size=20), RNG.uniform(size=(20, 2))
    fit = pb.Copula(rho=[0.8, 0.7, 0.7], permutations=0).fit(Y, X)
    cdf, pdf, score = literal.copula_fit(Y[:, None], points[:, None], 0.8, X, at, 0.7)
    np.testing.assert_allclose(fit.cdf(points, at), cdf[:, 0], atol=1e-4)
    np.testing.assert_allclose(np.exp(fit.logpdf(points, at)), pdf, atol=1e-4)
    assert fit.prequential == pytest.approx(score, abs=1e-3)


def test_joint_fit():
    table = np.column_stack([X, Y])
    points = table[:20] + 0.1
    fit = pb.Copula(rho=0.7, permutations=0).fit(table)
    cdf, pdf, score = literal.copula_fit(table, points, 0.7)
    np.testing.assert_allclose(fit.cdf(points), cdf, atol=1e-4)
    np.testing.assert_allclose(np.exp(fit.logpdf(points)), pdf, rtol=1e-3)
    assert fit.prequential == pytest.approx(score, abs=1e-2)


@pytest.mark.parametrize(("rho", "steps"), [(0.6, 600), (0.97, 600), (0.9, 9000)])
def test_density_draws(rho, steps):
    grid = quantiles_of(pb.Copula(rho=rho).fit(Y))[:: 1 if steps < 1000 else 3]
    fit, rng = pb.Copula(rho=rho, grid=grid).fit(Y), np.random.default_rng(2)
    draws = DRAWS if steps < 1000 else 4000
    cdf, ratio = literal.copula_draws(fit.cdf(grid)[:, None], 60, steps, rho, draws, rng)
    ours = curves(fit, 60 + steps)
    assert ks(ours["cdf"], cdf[..., 0]) < 0.04
    assert ks(ours["pdf"], ratio * np.exp(fit.logpdf(grid))) < 0.04


def test_conditional_draws():
    x, at = X[:, :1], np.array([[0.6]])
    grid = quantiles_of(pb.Copula(rho=[0.8, 0.9]).fit(Y, x), at)
    fit = pb.Copula(rho=[0.8, 0.9], grid=grid, at=at).fit(Y, x)
    places, rng = literal.standard(x, at)[:, 0], np.random.default_rng(2)
    kernel = literal.density(places[:-1], places[-1], 0.9)
    cdf, ratio = literal.copula_draws(fit.cdf(grid, at)[:, None], 60, 600, 0.8, DRAWS, rng, kernel)
    ours = curves(fit, 660)
    assert ks(ours["cdf"][:, 0], cdf[..., 0]) < 0.04
    assert ks(ours["pdf"][:, 0], ratio * np.exp(fit.logpdf(grid, at))) < 0.04


def test_joint_draws():
    table, rng = np.column_stack([X[:, 0], Y]), np.random.default_rng(2)
    fit = pb.Copula(rho=0.8, grid=table[:2]).fit(table)
    cdf, ratio = literal.copula_draws(fit.cdf(table[:2]), 60, 4000, 0.8, 4000, rng)
    ours = curves(fit, 4060)
    assert ks(ours["cdf"], cdf) < 0.04
    assert ks(ours["pdf"], ratio * np.exp(fit.logpdf(table[:2]))) < 0.04


def test_classification():
    labels, at = Y[:30] > 0, np.array([[0.2, 0.5], [0.7, 0.5]])
    fit = pb.Copula(rho=0.7, permutations=0, at=at).fit(labels, X[:30])
    chances, kernel = literal.class_fit(labels, X[:30], at, 0.7, 0.7)
    np.testing.assert_allclose(fit.probability(at), chances[30:], atol=1e-6)
    theirs = literal.class_draws(chances, kernel, 300, 0.7, DRAWS, np.random.default_rng(2))
    assert ks(curves(fit, 330)["probability"], theirs) < 0.04


def test_no_variance_is_lost_at_five_thousand_rows():
    # Steps this small add up: the variance is that of one step times the sum of squared rates.
    y = np.random.default_rng(3).normal(size=5000)
    fit = pb.Copula(rho=0.9, grid=special.ndtri(LEVELS), permutations=1).fit(y)
    u = fit.cdf(fit.grid)
    both = stats.multivariate_normal(cov=[[1, 0.81], [0.81, 1]])
    one_step = both.cdf(special.ndtri(np.column_stack([u, u]))) - u**2
    total = np.sum(literal.alpha(np.arange(5001, 1e6)) ** 2) + 4 / 1e6
    np.testing.assert_allclose(curves(fit, draws=20_000)["cdf"].var(0), one_step * total, rtol=0.05)


@pytest.mark.parametrize("kind", ["joint", "conditional", "classes"])
def test_jax_takes_the_same_steps(kind):
    pytest.importorskip("jax")
    fit = {
        "joint": lambda: pb.Copula(grid=X[:5]).fit(X),
        "conditional": lambda: pb.Copula(grid=[-1, 0, 1], at=X[:2]).fit(Y, X),
        "classes": lambda: pb.Copula(at=X[:2]).fit(Y > 0, X),
    }[kind]()
    ours, jax = curves(fit, draws=30), curves(fit, draws=30, jax=True)
    for name in ours:
        # The conditional kernel takes its steps in blocks, and JAX takes them one by one.
        allowed = 0.2 * ours[name].std(axis=0) + 1e-4 if kind == "conditional" else 1e-5
        assert (np.abs(ours[name] - jax[name]).mean(axis=0) < allowed).all()


@pytest.mark.parametrize("classes", [False, True])
def test_bandwidth_gradients(classes):
    z, rate, tape = stats.zscore(X), copula.rates(1, 60), np.empty((3, 60 * 59 // 2))

    def run(rho=0.8, stretch=1.0, offset=0.0):
        places = copula.Places.of(z, np.array([0.8, 0.6]))
        places.features[0] *= np.sqrt(stretch)
        places.offsets[7] += offset
        if classes:
            data = np.array([Y > 0, special.expit(z[:, 0])])
            return copula_gradient.classification(data, places, rate, rho, tape)
        return copula_gradient.regression(copula.start(Y[:, None])[0], places, rate, rho, tape)

    _, by_rho, by_feature, by_offset = run()
    for name, at, ours in [
        ("rho", 0.8, by_rho),
        ("stretch", 1, by_feature[0]),
        ("offset", 0, by_offset[7]),
    ]:
        slope = (run(**{name: at + 1e-5})[0] - run(**{name: at - 1e-5})[0]) / 2e-5
        assert ours == pytest.approx(slope, rel=1e-3, abs=1e-3)


@pytest.mark.parametrize("labels", [False, True])
def test_left_out_predictions_are_those_of_refits(labels):
    x = np.random.default_rng(4).normal(size=(80, 3))
    y = x.sum(axis=1) + np.random.default_rng(5).normal(size=80)
    y = (y > 0) * 1.0 if labels else y
    trend, left_out = Trend.fit(x, y, labels=labels)
    refits = [
        Trend.fit(np.delete(x, i, 0), np.delete(y, i), labels=labels)[0](x[i]) for i in range(80)
    ]
    assert np.median(np.abs(left_out - refits)) < 0.3 * np.median(np.abs(trend(x) - refits))


def test_quantile_fit():
    fit = pb.QuantileFunction(rate=2.0, bandwidth=0.6, permutations=0).fit(Y)
    np.testing.assert_allclose(fit.quantile(), literal.quantile_fit(Y, 2.0, 0.6)[0], atol=1e-5)


def test_quantile_regression_fit():
    x, y = stats.zscore(X), stats.zscore(Y)
    fit = pb.QuantileFunction(rate=2.0, bandwidth=0.6, permutations=0).fit(y, x)
    beta = literal.quantile_fit(y, 2.0, 0.6, x)
    np.testing.assert_allclose(fit.quantile(x[:5]), np.sort(beta[0] + x[:5] @ beta[1:]), atol=1e-5)


def test_quantile_draws():
    # A small rate keeps the curves from crossing, so the oracle can follow a few levels unsorted.
    fit = pb.QuantileFunction(LEVELS, rate=0.3, bandwidth=0.6).fit(Y)
    rng, theirs = np.random.default_rng(2), np.tile(fit.quantile(), (DRAWS, 1))
    for i in range(61, 1561):
        theirs += literal.quantile_change(LEVELS, rng.random((DRAWS, 1)), i, 0.3, 0.6)
    assert ks(curves(fit, 1560)["quantile"], theirs) < 0.04


def test_quantile_variance_at_five_thousand_rows():
    # The limit is efficient: it has the sampling variance u (1 - u) / (n f^2) of a sample quantile.
    y, levels = special.ndtri((np.arange(5000) + 0.5) / 5000), LEVELS[1:-1]
    found = curves(pb.QuantileFunction(levels).fit(y), draws=20_000)["quantile"].var(axis=0)
    bell = stats.norm.pdf(special.ndtri(levels))
    smoothed = np.sqrt(0.25 * 2 / 3 / np.sqrt(5000) / np.pi) * bell  # what H's width takes off
    np.testing.assert_allclose(
        found, (levels * (1 - levels) - smoothed) / 5000 / bell**2, rtol=0.05
    )


def test_newton_fit_and_draws():
    y = 3 * Y
    fit = pb.NewtonMixture(scale=0.6, permutations=0, grid=[-3, 0, 3]).fit(y)
    means, rng = fit.kernel.means, np.random.default_rng(2)
    masses, score = np.full(len(means), 1 / len(means)), 0.0
    for i, value in enumerate(y, 1):
        kernel = stats.norm.pdf(value, means, 0.6)
        masses, score = literal.newton_step(masses, kernel, i), score + np.log(masses @ kernel)
    np.testing.assert_allclose(fit.masses, masses, atol=1e-10)
    assert fit.prequential == pytest.approx(score)
    masses = np.tile(masses, (DRAWS, 1))
    for i in range(61, 361):
        chosen = (masses.cumsum(axis=1) < rng.random((DRAWS, 1))).sum(axis=1)
        value = rng.normal(means[chosen], 0.6)[:, None]
        masses = literal.newton_step(masses, np.exp(-0.5 * ((value - means) / 0.6) ** 2), i)
    theirs = masses @ stats.norm.cdf(fit.grid, means[:, None], 0.6)
    assert ks(curves(fit, 360)["cdf"], theirs) < 0.04


def test_poisson_mixture_fit():
    y = np.random.default_rng(6).negative_binomial(2, 0.3, 80)
    fit = pb.NewtonMixture("poisson", permutations=0).fit(y)
    means = fit.kernel.means
    masses = np.full(len(means), 1 / len(means))
    for i, value in enumerate(y, 1):
        masses = literal.newton_step(masses, stats.poisson.pmf(value, means), i)
    counts = np.arange(12)
    expected = stats.poisson.pmf(counts[:, None], means) @ masses
    np.testing.assert_allclose(np.exp(fit.logpdf(counts)), expected, rtol=1e-8)
