"""What the losses refuse, and how they say so."""

import numpy as np
import pymc as pm
import pytest

import pymc_postbayes as pb

VALUES = np.random.default_rng(0).normal(size=(20, 2))


def fit(loss, build, observed):
    with pm.Model() as model:
        build("y", pm.Normal("mu"), observed=observed)
    return pb.generalize(model, loss, learning_rate=1)


def regression(name, mu, observed):
    pm.Normal(name, mu * VALUES[:, 1], observed=observed)


def two_columns(name, mu, observed):
    pm.MvNormal(name, mu * np.ones(2), np.eye(2), observed=observed)


def counts(name, mu, observed):
    pm.Poisson(name, pm.math.exp(mu), observed=observed)


def simulator(name, mu, observed):
    pm.CustomDist(name, mu, random=lambda mu, rng, size: rng.normal(mu, 1, size), observed=observed)


def half_line(name, mu, observed):
    def logp(x, mu):
        return pm.math.switch(x > 0, -pm.math.exp(mu) * x, -np.inf)

    pm.CustomDist(name, mu, logp=logp, observed=observed)


@pytest.mark.parametrize(
    "loss", [pb.KS(), pb.CvM(), pb.Wasserstein(), pb.Hellinger(), pb.KSD(), pb.SampleLoss(max)]
)
def test_regressions_name_the_losses_that_work(loss):
    with pytest.raises(ValueError, match=r"'y'.*regression\. Use MMD, Energy"):
        fit(loss, regression, VALUES[:, 0])


@pytest.mark.parametrize("loss", [pb.KS(), pb.CvM(), pb.Hellinger()])
def test_several_dimensions_name_the_losses_that_work(loss):
    with pytest.raises(ValueError, match=r"'y'.*2 columns\. Use MMD, Energy or Wasserstein"):
        fit(loss, two_columns, VALUES)
    with pytest.raises(ValueError, match="Use MMD, Energy or Wasserstein"):
        loss.distance(VALUES, VALUES)


@pytest.mark.parametrize(
    ("loss", "build", "observed", "message"),
    [
        (pb.MMD(), pm.Normal, [2, 2, 2, 2], "equal.*bandwidth="),
        (pb.MMD(), two_columns, VALUES * [1, 0], "equal in column 1.*bandwidth="),
        (pb.MMD((1, 2, 3)), two_columns, VALUES, "3 entries"),
        (pb.BetaDivergence(), simulator, VALUES[:, 0], "no density"),
        (pb.KSD(), counts, [0, 1, 3], "use DiscreteFisher"),
        (pb.KSD(), half_line, np.abs(VALUES[:, 0]), "edge"),
        (pb.DiscreteFisher(), pm.Normal, VALUES[:, 0], "KSD"),
        (pb.DiscreteFisher(3), counts, [0, 1, 3], "3 in row 2"),
        (pb.SampleLoss(lambda x, y: np.nan), pm.Normal, VALUES[:, 0], "one number"),
    ],
)
def test_a_law_or_data_that_a_loss_cannot_take(loss, build, observed, message):
    with pytest.raises(ValueError, match=message):
        fit(loss, build, observed)


@pytest.mark.parametrize(
    ("loss", "name", "value"),
    [
        (pb.MMD, "bandwidth", 0),
        (pb.MMD, "bandwidth", np.nan),
        (pb.MMD, "bandwidth", "median"),
        (pb.MMD, "kernel", "cubic"),
        (pb.MMD, "outliers", 1),
        (pb.MMD, "outliers", -0.1),
        (pb.Wasserstein, "p", 0.5),
        (pb.Energy, "scale", -1),
        (pb.BetaDivergence, "beta", 0),
        (pb.GammaDivergence, "gamma", np.inf),
        (pb.AlphaDivergence, "alpha", 1),
        (pb.DiscreteFisher, "states", (0, 1, 3)),
        (pb.SampleLoss, "fn", 3),
    ],
)
def test_bad_settings_are_named(loss, name, value):
    with pytest.raises(ValueError, match=name):
        loss(**{name: value})


@pytest.mark.parametrize(
    ("simulated", "message"),
    [([1, np.nan], "position 1"), ([], "no rows"), (VALUES, "same columns"), (["a"], "numbers")],
)
def test_bad_samples_are_named(simulated, message):
    with pytest.raises(ValueError, match=f"'simulated'.*{message}"):
        pb.Energy().distance([0, 1], simulated)
