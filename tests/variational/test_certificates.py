import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import pymc_postbayes as pb
from benchmarks.studies.bound import classify, run
from pymc_postbayes._evaluate import quick_function
from pymc_postbayes.generalized.bound import invert_kl
from pymc_postbayes.generalized.limits import loss_limits
from tests.comparison.exact import Grid, as_chains, mmd_loss, normal_model

Y = np.random.default_rng(0).normal(size=200)


def fit(model):
    return pb.sample_variational(model=model, random_seed=1, progressbar=False)


def test_the_bound_holds_over_data_sets():
    found = run(sets=12, n=200)
    assert (found["bound"] > found["risk"]).all()
    # The estimate of the divergence is an upper limit, and a close one.
    assert (found["kl"] - found["exact_kl"]).between(0, 0.4).all()


def test_the_bound_is_tight_at_two_thousand_rows():
    found = classify(2000, np.random.default_rng(0))
    assert 0 < found["bound"] - found["empirical_risk"] < 0.08


def test_mmd_against_a_grid():
    grid = Grid(Y, lambda *x: 2 * mmd_loss(*x))
    model = pb.generalize(normal_model(Y), pb.MMD(bandwidth=1), learning_rate=2)
    found, masses = pb.pac_bayes_bound(grid.result(model), model=model), grid.masses()
    cell = 5 / 159 * np.log(20) / 159
    prior = (
        stats.norm.pdf(grid.mu, 0, 10) * stats.halfnorm.pdf(grid.sigma, 0, 5) * grid.sigma * cell
    )
    kl, risk = special.rel_entr(masses, prior).sum(), (grid.rows.mean(axis=0) @ masses / 2 + 1) / 2
    assert found.empirical_risk == pytest.approx(risk, abs=2e-4)
    assert kl < found.kl < kl + 0.3
    textbook = invert_kl(risk, (kl + np.log(2 * 200**0.5 / 0.05)) / 200, towards=1.0)
    assert textbook < found.bound < textbook + 0.005


def test_a_bandwidth_from_the_data_is_paid_for():
    tuned = pb.generalize(normal_model(Y), pb.MMD(), learning_rate=2)
    paid = pb.pac_bayes_bound(fit(tuned), model=tuned)
    assert 2 * np.log2(paid.loss.bandwidth) % 1 == pytest.approx(0)
    fixed = pb.generalize(normal_model(Y), paid.loss, learning_rate=2)
    assert paid.bound > pb.pac_bayes_bound(fit(fixed), model=fixed).bound + 0.01


def test_the_default_loss_is_certified_given_the_ordinary_model():
    model = normal_model(Y)
    found = pb.pac_bayes_bound(fit(pb.generalize(model)), model=model)
    assert found.loss.outliers == 0
    assert found.empirical_risk < found.bound < found.empirical_risk + 0.2


@pytest.mark.parametrize("loss", [pb.BetaDivergence(0.5), pb.GammaDivergence(0.5)])
def test_density_powers_are_bounded_for_counts_only(loss):
    with pm.Model() as counts:
        pm.Poisson("y", pm.Exponential("lam", 1), observed=np.abs(2 * Y).astype(int))
    robust = pb.generalize(counts, loss, learning_rate=1)
    found = pb.pac_bayes_bound(fit(robust), model=robust)
    assert found.empirical_risk < found.bound < 1
    robust = pb.generalize(normal_model(Y), loss, learning_rate=1)
    with pytest.raises(ValueError, match="not known to be a bounded"):
        pb.pac_bayes_bound(fit(robust), model=robust)


@pytest.mark.parametrize(
    ("prior", "loss", "options", "message"),
    [
        (pm.Normal, lambda y, m: (y - m) ** 2, {}, "not known to be a bounded"),
        (pm.Normal, lambda y, m: (y - m) ** 2, {"limits": (0, 1)}, "outside the limits"),
        (pm.Normal, lambda y, m: pt.tanh((y / y.std() - m) ** 2), {}, "reads all the rows"),
        (pm.Normal, lambda y, m: pt.tanh((y - m) ** 2), {"delta": 1}, "delta"),
        (pm.Flat, lambda y, m: pt.tanh((y - m) ** 2), {}, "integrate to one"),
        (
            lambda name: pm.Normal(name, pm.modelcontext(None)["data"].mean()),
            lambda y, m: pt.tanh((y - m) ** 2),
            {},
            "depends on the data",
        ),
    ],
)
def test_what_cannot_be_certified_is_refused(prior, loss, options, message):
    with pm.Model() as model:
        y = pm.Data("data", Y)
        pb.LossPotential("loss", loss(y, prior("m")), learning_rate=1)
    result = as_chains({"m": np.random.default_rng(0).normal(0, 0.1, 1000)}, model)
    with pytest.raises(ValueError, match=message):
        pb.pac_bayes_bound(result, model=model, **options)


def test_draws_of_another_distribution_are_refused():
    model = pb.generalize(normal_model(Y), pb.MMD(bandwidth=1), learning_rate=2)
    narrow = Grid(Y, lambda *x: 200 * mmd_loss(*x), points=200).result(model)
    with pytest.raises(ValueError, match="not draws of"):
        pb.pac_bayes_bound(narrow, model=model)


STEPS = [pt.abs, pt.neg, pt.sqr, pt.tanh, pt.sigmoid, pt.softplus, pt.cos, lambda x: 1 / (2 + x)]
STEPS += [lambda x: pt.clip(x, -1, 2), lambda x: pt.minimum(x, 1), lambda x: x * (1 - x)]


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.sampled_from(STEPS), min_size=1, max_size=4))
def test_proved_limits_contain_every_value(steps):
    theta = pt.dscalar()
    losses = theta - Y
    for step in steps:
        losses = step(losses)
    low, high = loss_limits(losses, theta, len(Y))
    values = np.array([quick_function([theta], losses)(x) for x in (-30.0, -1.0, 0.0, 2.0, 30.0)])
    assert low - 1e-12 <= np.nanmin(values) <= np.nanmax(values) <= high + 1e-12
