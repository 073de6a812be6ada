"""A user's loss stands on the same footing as ours."""

import numpy as np
import pymc as pm
import pytest

import pymc_postbayes as pb
from tests.losses.own_loss import SquaredError
from tests.models import QUIET, assert_moments


def test_a_mean_gets_its_standard_error_whatever_the_law():
    y = np.random.default_rng(0).gamma(2, size=300)
    with pm.Model() as model:
        pm.Exponential("y", scale=pm.HalfNormal("mean", 20), observed=y)
    fits = pb.sample_all(model, loss=SquaredError(), chains=2, cores=1, **QUIET)
    assert_moments(fits["generalized"], "mean", y.mean(), y.std() / 300**0.5)
    scores = pb.compare(fits)["elpd"]
    assert scores["generalized"] == pytest.approx(scores["martingale"], abs=0.5)
