"""How often the PAC-Bayes bound fails: ``python -m benchmarks.studies.bound``.

A linear classifier is fitted under the 0-1 loss. Its posterior is drawn exactly, on a grid, and
its true risk is known by quadrature.
"""

from functools import cache

import numpy as np
import pandas as pd
import pymc as pm
from scipy import special, stats

import pymc_postbayes as pb
from benchmarks.studies.output import write_table
from pymc_postbayes._results import build_result

RATE = 0.3
EDGES = np.linspace(-4.5, 4.5, 401)
A, B = (x.ravel() for x in np.meshgrid(*[(EDGES[1:] + EDGES[:-1]) / 2] * 2))


def chance(x):
    return special.expit(0.5 + 2 * x)


def errors(x, ones, zeros):
    """The mass that ``A + B x > 0`` gets wrong, for sorted ``x`` with these masses by class."""
    below = np.append(0, np.cumsum(ones - zeros))[np.searchsorted(x, -A / B)]
    return np.where(B > 0, zeros.sum() + below, ones.sum() - below)


@cache
def true_risks():
    x = special.ndtri((np.arange(20_000) + 0.5) / 20_000)
    return errors(x, chance(x), 1 - chance(x)) / len(x)


def classify(n, rng):
    x = np.sort(rng.normal(size=n))
    y = (rng.random(n) < chance(x)).astype(float)
    with pm.Model() as model:
        a, b = pm.Normal("a"), pm.Normal("b")
        pb.LossPotential("errors", pm.math.neq(a + b * x > 0, y), learning_rate=RATE)
    prior = special.softmax(stats.norm.logpdf(A) + stats.norm.logpdf(B))
    masses = special.softmax(np.log(prior) - RATE * errors(x, y, 1 - y))
    at = rng.choice(len(A), 4000, p=masses)
    result = build_result({"a": A[at], "b": B[at]}, chains=4, attrs={}, model=model)
    found = pb.pac_bayes_bound(result, model=model, random_seed=rng)
    return vars(found) | {
        "risk": masses @ true_risks(),
        "exact_kl": special.rel_entr(masses, prior).sum(),
    }


def run(sets, n):
    return pd.DataFrame(classify(n, np.random.default_rng(seed)) for seed in range(sets))


if __name__ == "__main__":
    rows = []
    for n, sets in ((200, 500), (2000, 50)):
        table = run(sets, n)
        gap = (table["bound"] - table["empirical_risk"]).mean()
        rows.append([f"{n:,}", sets, (table["bound"] < table["risk"]).sum(), f"{gap:.3f}"])
    write_table(
        "bound", ["n", "Sets", "Failures at delta = 0.05", "Bound less empirical risk"], rows
    )
