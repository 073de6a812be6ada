"""Scores against exact refits, for each kind of fit, on 30 rows with an outlier."""

import numpy as np
import pymc as pm
import pytest
from scipy import optimize, special, stats

import pymc_postbayes as pb
from tests.comparison.exact import Grid, as_chains, log_loss, mmd_loss, normal_crps, normal_model

Y = np.append(np.random.default_rng(3).normal(size=29), 5.5)
MODEL = normal_model(Y)
QUIET = {"random_seed": 1, "progressbar": False}


def row(result, model=MODEL, **options):
    return pb.compare({"fit": result}, model=model, **options).loc["fit"]


@pytest.mark.parametrize(
    ("loss", "rate", "rows"),
    [(None, 1, log_loss), (pb.LogLoss(), 0.5, log_loss), (pb.MMD(bandwidth=1), 8, mmd_loss)],
)
def test_chains(loss, rate, rows):
    grid = Grid(Y, lambda *x: rate * rows(*x))
    model = MODEL if loss is None else pb.generalize(MODEL, loss, learning_rate=rate)
    found, elpd = row(grid.result(model)), grid.left_out(grid.elpd)
    assert found["elpd"] == pytest.approx(elpd.sum(), abs=0.3)
    assert found["elpd_se"] == pytest.approx(elpd.std(ddof=1) * 30**0.5, rel=0.05)
    assert found["crps"] == pytest.approx(grid.left_out(grid.crps).mean(), abs=0.008)


def test_a_loss_that_is_no_sum():
    grid = Grid(Y, points=200)

    def masses(y):
        cdf = special.ndtr((np.sort(y)[:, None] - grid.mu) / grid.sigma)
        middles = (np.arange(len(y))[:, None] + 0.5) / len(y)
        return special.softmax(grid.log_prior - len(y) * (np.abs(cdf - middles).max(axis=0)))

    model = pb.generalize(MODEL, pb.KS(), learning_rate=1)
    exact = sum(grid.elpd(y, masses(np.delete(Y, i))) for i, y in enumerate(Y))
    assert row(grid.result(model, masses=masses(Y)))["elpd"] == pytest.approx(exact, abs=0.3)


def test_variational():
    nodes, shares = np.polynomial.hermite_e.hermegauss(60)
    (a, b), shares = np.meshgrid(nodes, nodes), np.outer(shares, shares) / (2 * np.pi)

    def place(q):
        return q[0] + np.exp(q[2]) * a, np.exp(q[1] + q[4] * a + np.exp(q[3]) * b)

    def objective(q, y):
        mu, sigma = place(q)
        loss = len(y) * (np.log(sigma) + (y.var() + (y.mean() - mu) ** 2) / (2 * sigma**2))
        return np.sum(shares * (loss + mu**2 / 200 + sigma**2 / 50 - np.log(sigma))) - q[2] - q[3]

    exact = 0.0
    for i, y in enumerate(Y):
        q = optimize.minimize(objective, [0, 0, -1.5, -2, 0], (np.delete(Y, i),)).x
        exact += special.logsumexp(-log_loss(y, *place(q)), b=shares)
    assert row(pb.sample_variational(model=MODEL, **QUIET))["elpd"] == pytest.approx(exact, abs=0.3)


def test_bayesian_bootstrap():
    elpd, crps, rng = [], [], np.random.default_rng(0)
    for i, y in enumerate(Y):
        rest = np.delete(Y, i)
        weights = rng.dirichlet(np.ones(29), 500_000 if i == 29 else 20_000)
        mu = weights @ rest
        sigma = np.sqrt(weights @ rest**2 - mu**2)
        elpd.append(special.logsumexp(-log_loss(y, mu, sigma), b=1 / len(mu)))
        first, second = rng.normal(mu, sigma), np.roll(rng.normal(mu, sigma), 1)
        crps.append(np.mean(np.abs(first - y) - np.abs(first - second) / 2))
    found = row(pb.sample_martingale(model=MODEL, **QUIET))
    assert found["elpd"] == pytest.approx(sum(elpd), abs=0.3)
    assert found["crps"] == pytest.approx(np.mean(crps), abs=0.008)


def test_a_predictive_without_a_model():
    copula = pb.Copula(rho=0.7, permutations=0)
    exact = sum(copula.fit(np.delete(Y, i)).logpdf(y) for i, y in enumerate(Y))
    fits = {
        "copula": pb.sample_martingale(5, observed=Y, predictive=copula, **QUIET),
        "urn": pb.sample_martingale(5, observed=Y, statistics=["mean"], **QUIET),
        "bayes": Grid(Y).result(MODEL),
    }
    table = pb.compare(fits, model=MODEL)
    assert table.loc["copula", "elpd"] == pytest.approx(exact, abs=0.01)
    gaps = np.abs(Y[:, None] - Y).sum()
    urn = gaps / (30 * 29) - gaps * 28 / 30 / 29**2 / 2  # the empirical law of the other rows
    assert table.loc["urn", "crps"] == pytest.approx(urn, abs=0.01)
    assert np.isnan(table.loc["urn", "elpd"])
    with pytest.raises(ValueError, match="density"):
        pb.compare(fits, model=MODEL, score="elpd")


def conjugate(rate=1.0, y=(1.0, 2, 3, 6), weights=None):
    """A Normal mean under a Normal prior, and exact draws."""
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), observed=np.array(y))
    counts = np.ones(len(y)) if weights is None else np.array(weights)
    precision = 1 + rate * counts.sum()
    draws = (
        rate * counts @ y / precision + np.random.default_rng(0).normal(size=4000) / precision**0.5
    )
    robust = pb.generalize(model, pb.LogLoss(), learning_rate=rate, weights=weights)
    return as_chains({"mu": draws}, robust), model


@pytest.mark.parametrize(("rate", "elpd"), [(0.5, -13.606), (1.0, -13.772)])
def test_a_power_posterior_in_closed_form(rate, elpd):
    assert row(*conjugate(rate))["elpd"] == pytest.approx(elpd, abs=0.1)


def test_weights_are_repeated_rows():
    weighted = row(*conjugate(y=(1.0, 40, 2, 3), weights=(3, 0, 1, 2)))
    repeated = row(*conjugate(y=(1.0, 1, 1, 2, 3, 3)))
    columns = ["elpd", "elpd_se", "crps"]
    np.testing.assert_allclose(weighted[columns], repeated[columns], rtol=0.03)


def test_groups_are_left_out_whole():
    y, groups = np.array([0.0, 0.2, 2, 2.3, 2.1, 4, 4.4]), np.array(list("aabbbcc"))
    exact = [
        stats.norm.logpdf(x, rest.sum() / (len(rest) + 1), np.sqrt(1 + 1 / (len(rest) + 1)))
        for x, rest in ((x, y[groups != g]) for x, g in zip(y, groups, strict=True))
    ]
    found = row(*conjugate(y=y), groups=groups)
    assert found["elpd"] == pytest.approx(sum(exact), abs=0.15)
    sums = np.add.reduceat(exact - np.mean(exact), [0, 2, 5])
    assert found["elpd_se"] == pytest.approx(np.sqrt(sums @ sums * 1.5), rel=0.05)


def test_held_out_data_with_covariates():
    rng = np.random.default_rng(0)
    x, new_x = rng.normal(size=40), rng.normal(size=300)
    y, new_y = x + rng.normal(size=40), new_x + rng.normal(size=300)
    with pm.Model(coords={"row": range(40)}) as model:
        line = pm.Normal("slope") * pm.Data("x", x, dims="row")
        pm.Normal("y", line, observed=pm.Data("response", y, dims="row"), dims="row")
    mean, variance = x @ y / (x @ x + 1), 1 / (x @ x + 1)
    result = as_chains({"slope": rng.normal(mean, variance**0.5, 4000)}, model)
    law = mean * new_x, np.sqrt(1 + variance * new_x**2)
    for name in ("y", "response"):
        found = row(result, model, test={"x": new_x, name: new_y}, ci_prob=0.5)
        assert found["elpd"] == pytest.approx(-log_loss(new_y, *law).sum(), abs=0.3)
        assert found["crps"] == pytest.approx(normal_crps(new_y, *law).mean(), abs=0.003)
        inside = np.abs(new_y - law[0]) < stats.norm.ppf(0.75) * law[1]
        assert found["coverage"] == pytest.approx(inside.mean(), abs=0.015)
    np.testing.assert_array_equal(model["x"].get_value(), x)
    with pytest.raises(ValueError, match="'x'"):
        row(result, model, test={"y": new_y})


def test_a_right_model_covers_its_counts():
    y = np.random.default_rng(0).poisson(0.7, 3000)
    with pm.Model() as model:
        pm.Poisson("y", pm.Exponential("lam", 1), observed=y)
    draws = np.random.default_rng(1).gamma(1 + y.sum(), 1 / 3001, 1000)
    found = row(as_chains({"lam": draws}, model), model, ci_prob=0.8)
    assert found["coverage"] == pytest.approx(0.8, abs=3 * found["coverage_se"])


def test_a_simulator_of_vectors_gets_the_energy_score():
    y = np.random.default_rng(0).normal(size=(40, 2))
    with pm.Model() as model:
        mu = pm.Normal("mu")
        black_box = pm.Simulator.dist(lambda rng, mu, size: rng.normal(mu, 1, (40, 2)), mu)
        pb.Generalized("y", black_box, loss=pb.MMD(bandwidth=1), observed=y, learning_rate=1)
    found = row(as_chains({"mu": np.random.default_rng(1).normal(0, 0.02, 400)}, model), model)
    # E|X - y| is the mean of a Rice law, and E|X - X'| that of a Rayleigh.
    exact = stats.rice.mean(np.linalg.norm(y, axis=1)).mean() - np.sqrt(np.pi) / 2
    assert found["crps"] == pytest.approx(exact, abs=0.02)
    assert np.isnan(found["elpd"])
