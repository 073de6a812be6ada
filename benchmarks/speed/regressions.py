"""Regressions that several jobs share."""

import numpy as np
import pymc as pm
from scipy import special


def simulate(kind, n, size):
    rng = np.random.default_rng(n + size)
    x = rng.normal(size=(n, size))
    line = 0.5 + x @ rng.normal(size=size) / size**0.5 * (0.5 if kind == "Poisson" else 1)
    if kind == "logistic":
        return x, rng.random(n) < special.expit(line)
    if kind == "Poisson":
        return x, rng.poisson(np.exp(line))
    return x, line + (rng.normal(size=n) if kind == "Normal" else rng.standard_t(5, n))


def regression(kind, n, size):
    x, y = simulate(kind, n, size)
    with pm.Model() as model:
        line = pm.Normal("a", 0, 5) + x @ pm.Normal("b", 0, 5, shape=size)
        if kind == "logistic":
            pm.Bernoulli("y", logit_p=line, observed=y)
        elif kind == "Poisson":
            pm.Poisson("y", pm.math.exp(line), observed=y)
        elif kind == "Normal":
            pm.Normal("y", line, pm.HalfNormal("sigma", 5), observed=y)
        else:
            pm.StudentT("y", nu=5, mu=line, sigma=pm.HalfNormal("sigma", 5), observed=y)
    return model


def hierarchy(groups, size=10):
    rng = np.random.default_rng(groups)
    labels, x = np.arange(groups).repeat(size), rng.normal(size=groups * size)
    y = 1 + rng.normal(0, 0.8, groups)[labels] + 0.5 * x + rng.normal(size=len(x))
    with pm.Model() as model:
        effects = pm.Normal("u", pm.Normal("a", 0, 5), pm.HalfNormal("tau", 2), shape=groups)
        line = effects[labels] + pm.Normal("b", 0, 5) * x
        pm.Normal("y", line, pm.HalfNormal("sigma", 2), observed=y)
    return model
