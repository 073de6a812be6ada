"""How often martingale 90% intervals cover: ``python -m benchmarks.studies.martingale``."""

import gc

import numpy as np
import pymc as pm
from scipy import stats

import pymc_postbayes as pb
from benchmarks.speed.harness import QUIET
from benchmarks.studies.output import write_table

LEVELS = np.array([0.1, 0.5, 0.9])
LAWS = {"Normal": stats.norm(), "Gamma(2)": stats.gamma(2), "Log-normal": stats.lognorm(1)}


def covers(draws, truth):
    low, high = np.quantile(draws, [0.05, 0.95], axis=0)
    return (low < truth) & (truth < high)


def percent(hits):
    return " / ".join(f"{100 * x:.0f}" for x in np.atleast_1d(np.mean(hits, axis=0)))


def curve(kind, law, n, seed):
    """Whether the intervals for three quantiles, or for the CDF there, hold the truth."""
    points, quantiles = law.ppf(LEVELS), kind is pb.QuantileFunction
    predictive = kind(LEVELS) if quantiles else kind(grid=points)
    observed = law.rvs(n, random_state=seed)
    result = pb.sample_martingale(300, chains=1, predictive=predictive, observed=observed, **QUIET)
    draws = result.posterior["quantile" if quantiles else "cdf"].values[0]
    return covers(draws, points if quantiles else LEVELS)


def slope(n, seed):
    """The same for a slope whose noise grows with the covariate, by the bootstrap and by Bayes."""
    x, noise = np.random.default_rng(seed).normal(size=(2, n))
    y = 2 * x + x * noise
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("a") + pm.Flat("b") * x, pm.HalfFlat("sigma"), observed=y)
    draws = pb.sample_martingale(600, chains=1, model=model, **QUIET).posterior["b"].values[0]
    fit = stats.linregress(x, y)  # under flat priors the Bayes posterior is Student's t
    return covers(draws, 2), abs(fit.slope - 2) < stats.t.ppf(0.95, n - 3) * fit.stderr


def bootstrap(sets=500):
    rows = [
        [
            n,
            *percent([slope(n, k) for k in range(sets)]).split(" / "),
            sets,
            f"{30 / sets**0.5:.1f}",
        ]
        for n in (200, 1000)
    ]
    write_table("coverage-bootstrap", ["n", "Bayesian bootstrap", "Bayes", "Sets", "Error"], rows)


def model_free(sets=100):
    rows = []
    for kind in (pb.QuantileFunction, pb.Copula, pb.NewtonMixture):
        for name, law in LAWS.items():
            covered = [percent([curve(kind, law, n, k) for k in range(sets)]) for n in (100, 400)]
            rows.append([kind.__name__, name, *covered, sets, f"{30 / sets**0.5:.1f}"])
    header = ["Predictive", "Data", "n = 100", "n = 400", "Sets", "Error"]
    write_table("coverage-model-free", header, rows)


if __name__ == "__main__":
    gc.freeze()
    bootstrap()
    model_free()
