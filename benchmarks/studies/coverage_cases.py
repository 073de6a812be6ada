"""The models and data of the coverage study."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.special import expit

SCENARIOS = ("clean", "heavy", "outliers")
GROUP_SIZE = 10
# Parameters, as the data were made. Scales are reported on their own axis.
TRUTH = {
    "location": {"a": 1.0, "sigma": 1.0},
    "linear": {"a": 1.0, "b": 2.0, "sigma": 1.0},
    "poisson": {"a": 1.0, "b": 0.5},
    "logistic": {"a": 0.3, "b": 1.0},
    "hierarchical": {"a": 1.0, "b": 2.0, "sigma": 1.0, "tau": 1.0},
}


def simulate(kind, scenario, n, rng):
    """Covariates, groups and responses. Outliers are a tenth of the rows, chosen at random."""
    truth = TRUTH[kind]
    x, group = rng.normal(size=n), np.arange(n) // GROUP_SIZE
    bad = rng.permutation(n) < (n // 10 if scenario == "outliers" else 0)
    mean = truth["a"] + truth.get("b", 0) * x
    if kind == "poisson":
        spread = rng.gamma(4, 1 / 4, n) if scenario == "heavy" else 1
        return x, group, rng.poisson(np.exp(mean) * spread) + 50 * bad
    if kind == "logistic":
        noise = rng.standard_t(2, n) if scenario == "heavy" else rng.logistic(size=n)
        far = np.sign(x) * 10 + x
        label = np.where(bad, expit(truth["b"] * far) < 0.5, mean + noise > 0)
        return np.where(bad, far, x), group, label.astype(int)
    if kind == "hierarchical":
        mean = mean + rng.normal(size=group.max() + 1)[group]
    noise = rng.standard_t(3, n) if scenario == "heavy" else rng.normal(size=n)
    return x, group, mean + noise + 10 * bad


def build(kind, x, group, y, student=False):
    """The model that a user would write, with a Student-t likelihood if asked."""
    with pm.Model() as model:
        mean = pm.Normal("a", 0, 5)
        if kind == "hierarchical":
            tau = pm.HalfNormal("tau", 2.5)
            mean = pm.Normal("effects", mean, tau, shape=len(set(group)))[group]
        if kind != "location":
            mean = mean + pm.Normal("b", 0, 5) * x
        if kind == "poisson":
            pm.Poisson("y", pt.exp(mean), observed=y)
        elif kind == "logistic":
            pm.Bernoulli("y", logit_p=mean, observed=y)
        elif student:
            nu, sigma = pm.Gamma("nu", 2, 0.1), pm.HalfNormal("sigma", 5)
            pm.StudentT("y", nu=nu, mu=mean, sigma=sigma, observed=y)
        else:
            pm.Normal("y", mean, pm.HalfNormal("sigma", 5), observed=y)
    return model
