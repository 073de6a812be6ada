"""Generalised posteriors, beside ``pm.sample`` on the ordinary model.

The sampler is the same on both sides, so a target of 0.5 means at most twice the cost.
"""

import numpy as np
import pymc as pm

import pymc_postbayes as pb
from benchmarks.speed.harness import CHAINS, Row, best, effective, fresh, timed
from benchmarks.speed.regressions import hierarchy, regression, simulate

QUICKSTART = """
import time
import pymc as pm
from examples.quickstart import model, pb
start = time.perf_counter()
pm.sample(model={}, cores=1, chains=4, progressbar=False, random_seed=1)
print(time.perf_counter() - start)
"""
IMPORT = """
import time
start = time.perf_counter()
import pymc
middle = time.perf_counter()
import pymc_postbayes
print(middle - start, time.perf_counter() - middle)
"""


def job_import():
    pymc, ours = min(fresh(IMPORT) for _ in range(3))
    yield Row("import, after PyMC", "", ours, pymc, "import pymc", "s", round(pymc / 0.3, 1))


def job_quickstart():
    ours, peer = (
        [fresh(QUICKSTART.format(x))[0] for _ in range(3)]
        for x in ("pb.generalize(model)", "model")
    )
    task, size = "generalize and pm.sample, new process", "Newcomb, n = 66"
    yield Row(task, size, min(ours), min(peer), "pm.sample", "s", 0.5, ours[0])


def sampled(model, label, size, **options):
    """Milliseconds for each effective draw of a typical parameter, and the cost of tuning."""
    tuning, robust = timed(lambda: pb.generalize(model))
    (wall, ours), (_, peer) = (
        timed(lambda x=x: pm.sample(model=x, **CHAINS | options)) for x in (robust, model)
    )
    names = [rv.name for rv in model.free_RVs]
    costs = [
        1000 * x.posterior.attrs["sampling_time"] / effective(x, names, np.median)
        for x in (ours, peer)
    ]
    compiling = wall - ours.posterior.attrs["sampling_time"]
    yield Row(
        f"Default posterior, {label}", size, *costs, "NUTS", "ms an effective draw", 0.5, compiling
    )
    draws = options.get("chains", 4) * (options.get("draws", 1000) + options.get("tune", 1000))
    whole = compiling + ours.posterior.attrs["sampling_time"] * 8000 / draws
    name = "pm.sample" + ("" if draws == 8000 else ", scaled to its default length")
    yield Row(f'"auto", {label}', size, tuning, whole, name)


def job_regressions():
    pb.generalize(regression("Normal", 100, 2))  # loads the modules and kernels
    for kind in ("Normal", "Poisson", "logistic"):
        for size in (5, 50):
            yield from sampled(regression(kind, 1000, size), kind, f"n = 1,000, {size} slopes")
    yield from sampled(hierarchy(200), "hierarchy", "n = 2,000, 200 groups")


def job_regressions_large():
    pb.generalize(regression("Normal", 100, 2))
    short = {"chains": 1, "draws": 300, "tune": 200}
    for kind, size in (("Normal", 5), ("Poisson", 5), ("logistic", 50)):
        yield from sampled(
            regression(kind, 100_000, size), kind, f"n = 100,000, {size} slopes", **short
        )


def job_million_rows():
    short = {"chains": 1, "draws": 150, "tune": 150}
    yield from sampled(
        regression("Normal", 1_000_000, 3), "Normal", "n = 1,000,000, 3 slopes", **short
    )


def job_calibrate():
    robust = pb.generalize(regression("Normal", 1000, 5))
    first = timed(lambda: pb.calibrate(robust, method="coverage", cores=1))[0]
    ours = best(lambda: pb.calibrate(robust, method="coverage", cores=1), 2)
    run = pm.sample(model=robust, **CHAINS).posterior.attrs["sampling_time"]
    name = "NUTS for each of 1,000 resamples: one run, without compiling"
    yield Row(
        'calibrate, "coverage"', "n = 1,000, 5 slopes", ours, 1000 * run, name, "s", 100, first
    )
    ours = timed(lambda: pb.calibrate(robust, method="predictive"))[0]
    wall = timed(lambda: pm.sample(model=robust, **CHAINS))[0]
    name = "pm.sample at each of ten rates: one run, times ten"
    yield Row('calibrate, "predictive"', "n = 1,000, 5 slopes", ours, 10 * wall, name)


def job_pac_bayes():
    x, y = simulate("logistic", 2000, 1)
    with pm.Model() as model:
        margin = (2 * y - 1) * (pm.Normal("a") + pm.Normal("b") * x[:, 0])
        pb.LossPotential("error", pm.math.sigmoid(-2 * margin), learning_rate=0.3)
    wall, result = timed(lambda: pm.sample(model=model, **CHAINS))
    first, ours = (timed(lambda: pb.pac_bayes_bound(result, model=model))[0] for _ in range(2))
    yield Row("pac_bayes_bound", "n = 2,000", ours, wall, "no peer; the fit itself", "s", 1, first)
