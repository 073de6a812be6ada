"""The default loss in regressions of many families, against sums over SciPy's quantiles."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import pymc_postbayes as pb
from pymc_postbayes._numerics import window
from tests.losses.probe import THETA, Probe, differences

X = np.linspace(-1, 1, 60)
LEVELS = (np.arange(1500) + 0.5) / 1500
ETA, S = THETA[0] * X, THETA[1]
LIMITS = 1.5 + np.cos(9 * X)


def plain(law):
    if not hasattr(law, "pmf"):
        return law.ppf(LEVELS), np.full(len(LEVELS), 1 / len(LEVELS))
    return np.arange(300.0), law.pmf(np.arange(300))


def censored(law, lower, upper):
    nodes, masses = plain(law)
    return nodes.clip(lower, upper), masses


def truncated(law, lower, upper):
    nodes, masses = plain(law)
    if hasattr(law, "pmf"):
        masses = masses * ((lower <= nodes) & (nodes <= upper))
        return nodes, masses / masses.sum()
    return law.isf(law.sf(upper) + LEVELS * (law.sf(lower) - law.sf(upper))), masses


def mixed(share, first, second):
    return np.r_[first[0], second[0]], np.r_[share * first[1], (1 - share) * second[1]]


ZERO = np.zeros(1), np.ones(1)
# The PyMC law of all rows, and weighted points for row i with the linear predictor e and scale s.
FAMILIES = {
    "log-normal": (
        lambda: pm.LogNormal.dist(ETA, S),
        lambda e, s, i: plain(stats.lognorm(s, scale=np.exp(e))),
    ),
    "beta": (
        lambda: pm.Beta.dist(mu=pt.sigmoid(ETA), nu=9 * S),
        lambda e, s, i: plain(stats.beta(9 * s * special.expit(e), 9 * s * special.expit(-e))),
    ),
    "spreading logistic": (
        lambda: pm.Logistic.dist(ETA, S * LIMITS),
        lambda e, s, i: plain(stats.logistic(e, s * LIMITS[i])),
    ),
    "laplace": (
        lambda: pm.Laplace.dist(ETA, S),
        lambda e, s, i: plain(stats.laplace(e, s)),
    ),
    "skew normal": (
        lambda: pm.SkewNormal.dist(alpha=3 * S, mu=ETA, sigma=S),
        lambda e, s, i: plain(stats.skewnorm(3 * s, e, s)),
    ),
    "tobit": (
        lambda: pm.Censored.dist(pm.Normal.dist(ETA, S), 0, None),
        lambda e, s, i: censored(stats.norm(e, s), 0, None),
    ),
    "censored weibull": (
        lambda: pm.Censored.dist(pm.Weibull.dist(2 * S, pt.exp(ETA)), None, LIMITS),
        lambda e, s, i: censored(stats.weibull_min(2 * s, scale=np.exp(e)), None, LIMITS[i]),
    ),
    "censored exponential": (
        lambda: pm.Censored.dist(pm.Exponential.dist(S * pt.exp(ETA)), 0.2, 2),
        lambda e, s, i: censored(stats.expon(scale=np.exp(-e) / s), 0.2, 2),
    ),
    "censored at a parameter": (
        lambda: pm.Censored.dist(pm.Normal.dist(ETA), None, S),
        lambda e, s, i: censored(stats.norm(e), None, s),
    ),
    "truncated normal": (
        lambda: pm.TruncatedNormal.dist(9 * ETA, S, lower=0),
        lambda e, s, i: truncated(stats.norm(9 * e, s), 0, np.inf),
    ),
    "truncated gamma": (
        lambda: pm.Truncated.dist(pm.Gamma.dist(3 * S, pt.exp(ETA)), 0.5, 4),
        lambda e, s, i: truncated(stats.gamma(3 * s, scale=np.exp(-e)), 0.5, 4),
    ),
    "truncated poisson": (
        lambda: pm.Truncated.dist(pm.Poisson.dist(S * pt.exp(5 * ETA)), 1),
        lambda e, s, i: truncated(stats.poisson(s * np.exp(5 * e)), 1, np.inf),
    ),
    "truncated negative binomial": (
        lambda: pm.Truncated.dist(pm.NegativeBinomial.dist(mu=3 * pt.exp(ETA), alpha=S), 2, 9),
        lambda e, s, i: truncated(stats.nbinom(s, s / (s + 3 * np.exp(e))), 2, 9),
    ),
    "normal mixture": (
        lambda: pm.NormalMixture.dist([S / 2, 1 - S / 2], pt.stack([ETA, ETA + 2], 1), [S, 1]),
        lambda e, s, i: mixed(s / 2, plain(stats.norm(e, s)), plain(stats.norm(e + 2))),
    ),
    "listed mixture": (
        lambda: pm.Mixture.dist([0.3, 0.7], [pm.Normal.dist(ETA, S), pm.Normal.dist(2, 1)]),
        lambda e, s, i: mixed(0.3, plain(stats.norm(e, s)), plain(stats.norm(2))),
    ),
    "poisson mixture": (
        lambda: pm.Mixture.dist([0.3, 0.7], [pm.Poisson.dist(pt.exp(ETA)), pm.Poisson.dist(9 * S)]),
        lambda e, s, i: mixed(0.3, plain(stats.poisson(np.exp(e))), plain(stats.poisson(9 * s))),
    ),
    "zero-inflated poisson": (
        lambda: pm.ZeroInflatedPoisson.dist(S, 4 * pt.exp(ETA)),
        lambda e, s, i: mixed(1 - s, ZERO, plain(stats.poisson(4 * np.exp(e)))),
    ),
    "zero-inflated binomial": (
        lambda: pm.ZeroInflatedBinomial.dist(S, 9, pt.sigmoid(ETA)),
        lambda e, s, i: mixed(1 - s, ZERO, plain(stats.binom(9, special.expit(e)))),
    ),
    "hurdle negative binomial": (
        lambda: pm.HurdleNegativeBinomial.dist(0.6, mu=pt.exp(6 * ETA - 3), alpha=S),
        lambda e, s, i: mixed(
            0.4, ZERO, truncated(stats.nbinom(s, s / (s + np.exp(6 * e - 3))), 1, np.inf)
        ),
    ),
    "hurdle log-normal": (
        lambda: pm.HurdleLogNormal.dist(0.6, ETA, S),
        lambda e, s, i: mixed(0.4, ZERO, plain(stats.lognorm(s, scale=np.exp(e)))),
    ),
    "beta-binomial": (
        lambda: pm.BetaBinomial.dist(n=20, alpha=S * pt.exp(ETA), beta=2),
        lambda e, s, i: plain(stats.betabinom(20, s * np.exp(e), 2)),
    ),
}


def expectations(nodes, masses, value, bandwidth):
    cross = masses @ np.exp(-0.5 * ((nodes - value) / bandwidth) ** 2)
    return cross, masses @ np.exp(-0.5 * ((nodes[:, None] - nodes) / bandwidth) ** 2) @ masses


@pytest.mark.parametrize("family", FAMILIES)
def test_rows_and_gradient(family):
    dist, points = FAMILIES[family]
    theta, rng = np.array([0.9, 0.7]), np.random.default_rng(0)
    laws = [points(theta[0] * x, theta[1], i) for i, x in enumerate(X)]
    values = [rng.choice(nodes, p=masses / masses.sum()) for nodes, masses in laws]
    bandwidth = 0.2 if family == "beta" else 1.1
    probe = Probe(pb.MMD(bandwidth), dist(), values, nodes=128)
    cross, own = np.transpose([expectations(*laws[i], values[i], bandwidth) for i in (0, 31, 59)])
    # Nodes converge slowly at a corner, and tuning then asks for more of them.
    tolerance = 2e-3 if family in ("censored at a parameter", "laplace") else 5e-5
    np.testing.assert_allclose(probe.rows(theta)[[0, 31, 59]], own - 2 * cross, atol=tolerance)
    expected = differences(probe.total, theta)
    np.testing.assert_allclose(probe.gradient(theta), expected, atol=len(X) * tolerance)


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(
    family=st.sampled_from(range(6)),
    b=st.floats(0.3, 2.0),
    lower=st.sampled_from([-np.inf, 0.2]),
    upper=st.sampled_from([0.9, np.inf]),
    censor=st.booleans(),
    bandwidth=st.floats(0.05, 5.0),
)
def test_interpolating_between_rows_changes_nothing(family, b, lower, upper, censor, bandwidth):
    b *= 20 if family == window.BETA else 1
    a, rule = np.linspace(-2, 2, 400), np.array(special.roots_legendre(64))
    inputs = np.array(np.broadcast_arrays(a, b, lower, upper, 0.5))
    together = np.array(window.window_scores(*inputs, bandwidth, family, censor, rule))
    inputs[1, 0] *= 2  # now the rows differ in more than their locations
    few = np.ascontiguousarray(inputs[:, ::57])
    apart = np.array(window.window_scores(*few, bandwidth, family, censor, rule))
    np.testing.assert_allclose(together[:2, 57::57], apart[:2, 1:], atol=3e-5)
    np.testing.assert_allclose(together[2:, 57::57], apart[2:, 1:], atol=1e-3)


@pytest.mark.parametrize("loss", [None, pb.Energy(), pb.BetaDivergence()], ids=str)
@pytest.mark.parametrize("slack", [np.inf, 1.0])
def test_bounds_that_give_away_the_outcomes_are_refused(loss, slack):
    times = np.minimum(np.random.default_rng(0).exponential(size=len(X)), LIMITS)
    with pm.Model() as model:
        base = pm.Exponential.dist(pt.exp(pm.Normal("slope") * X))
        pm.Censored("y", base, None, np.where(times < LIMITS, times + slack, times), observed=times)
    with pytest.raises(ValueError, match=r"'y'.*give away the outcomes.*LogLoss"):
        pb.generalize(model, loss)
