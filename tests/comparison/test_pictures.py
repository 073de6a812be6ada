"""What the plots draw, read back from their artists."""

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytest
from matplotlib.text import Text
from scipy import stats

import pymc_postbayes as pb
from tests.comparison.exact import Grid, as_chains, mmd_loss, normal_model

Y = np.append(np.random.default_rng(3).normal(size=29), 5.5)
PLOTS = [pb.plot_compare, pb.plot_predictive, pb.plot_influence, pb.plot_sensitivity]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def fits():
    model = normal_model(Y, {"day": [f"day {i}" for i in range(30)]})
    robust = pb.generalize(model, pb.MMD(bandwidth=1), learning_rate=8)
    results = Grid(Y).result(model), Grid(Y, lambda *x: 8 * mmd_loss(*x)).result(robust)
    names = "bayes", "generalized"
    return pb.Fits(dict(zip(names, results, strict=True)), dict.fromkeys(names, model))


def figure(collection):
    return collection.viz["figure"].item()


def texts(collection):
    """The figure's texts as they appear; Matplotlib raises on bad mathematics as it draws."""
    figure(collection).canvas.draw()
    shown = (x._preprocess_math(x.get_text()) for x in figure(collection).findobj(Text))
    return {text.strip() for text, is_math in shown if not is_math}


def colours(collection):
    [legend] = figure(collection).legends
    return {
        text.get_text(): handle.get_color()
        for text, handle in zip(legend.get_texts(), legend.legend_handles, strict=True)
    }


def test_a_fit_keeps_its_colour(fits):
    assert len({colours(plot(fits))["generalized"] for plot in PLOTS}) == 1


def test_the_predictive_curve_is_the_mixture(fits):
    grid = Grid(Y)
    x, height = figure(pb.plot_predictive(fits)).axes[0].lines[0].get_data()
    exact = stats.norm.pdf(x[::10, None], grid.mu, grid.sigma) @ grid.masses()
    np.testing.assert_allclose(height[::10], exact, atol=0.015)


def test_influence_names_the_outlier(fits):
    drawn = pb.plot_influence(fits)
    shifts, weights = ([x.get_offsets()[:, 1] for x in a.collections] for a in figure(drawn).axes)
    assert shifts[0].argmax() == weights[1].argmin() == 29
    assert weights[1][29] < 0.1
    np.testing.assert_allclose(weights[0], 1)
    assert "day 29" in texts(drawn)


def test_influence_of_a_loss_potential():
    with pm.Model() as model:
        pb.LossPotential("squares", (Y - pm.Normal("mu", 0, 100)) ** 2 / 2, learning_rate=1)
    result = as_chains({"mu": np.random.default_rng(0).normal(Y.mean(), 30**-0.5, 2000)}, model)
    shifts = figure(pb.plot_influence(result, model=model)).axes[0].collections[0].get_offsets()
    assert shifts[29, 1] == pytest.approx((5.5 - Y.mean()) / 30**0.5, rel=0.05)
    with pytest.raises(ValueError, match="predicts nothing"):
        pb.compare(result, model=model)


def test_sensitivity_matches_the_power_posteriors():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), observed=[1.0, 2, 3, 6])
    result = as_chains({"mu": np.random.default_rng(0).normal(2.4, 5**-0.5, 4000)}, model)
    rates = np.geomspace(0.01, 100, 9)
    [axis] = figure(pb.plot_sensitivity(result, model=model, rates=rates, ci_prob=0.9)).axes
    mean, sd = 12 * rates / (1 + 4 * rates), (1 + 4 * rates) ** -0.5
    assert np.abs((axis.lines[0].get_ydata() - mean) / sd).max() < 0.1
    lower = axis.collections[0].get_paths()[0].vertices[1:10, 1]
    assert np.abs((lower - mean) / sd + 1.645).max() < 0.15


@pytest.mark.parametrize("plot", PLOTS)
def test_names_are_drawn_as_typed(plot):
    var, data, fit, label = r"$\bad_{$", "y<b>$1$", "_mine $2^$", "<a_$b$>"
    with pm.Model(coords={"$side$": [label, "other"]}) as model:
        mu = pm.Normal(var, dims="$side$")
        pm.Normal(data, mu[np.arange(30) % 2], observed=Y)
    draws = np.random.default_rng(0).normal(Y.reshape(15, 2).sum(axis=0) / 16, 0.25, (2000, 2))
    with model:
        shown = texts(plot({fit: as_chains({var: draws}, model)}))
    title = data if plot in (pb.plot_predictive, pb.plot_influence) else f"{var}[{label}]"
    assert fit in shown
    assert any(text.startswith(title) for text in shown)


@pytest.mark.parametrize("plot", [pb.plot_compare, pb.plot_sensitivity])
def test_fifty_parameters_take_few_panels(plot):
    y = np.linspace(-2, 2, 50)
    with pm.Model(coords={"site": [f"site {i}" for i in range(50)]}) as model:
        pm.Normal("y", pm.Normal("effect", dims="site"), observed=y)
        draws = np.random.default_rng(0).normal(y / 2, 0.5**0.5, (2000, 50))
        drawn = plot({"bayes": as_chains({"effect": draws}, model)})
    assert 1 <= len([axis for axis in figure(drawn).axes if axis.get_title()]) <= 4
    assert sum(text.startswith("site") for text in texts(drawn)) >= 5


def test_a_regression_is_drawn_along_its_covariate():
    x = np.linspace(0, 1, 30)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("slope") * pm.Data("x", x), 0.1, observed=2 * x)
    result = as_chains({"slope": np.random.default_rng(0).normal(2, 0.03, 2000)}, model)
    places, medians = (
        figure(pb.plot_predictive(result, model=model, x="x")).axes[0].lines[0].get_data()
    )
    np.testing.assert_allclose(medians, 2 * places, atol=0.02)
