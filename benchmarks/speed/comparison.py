"""Comparing fits, variational posteriors, and the posterior across learning rates."""

import time

import numpy as np
import pymc as pm
import pytensor
from scipy import special

import pymc_postbayes as pb
from benchmarks.speed.harness import CHAINS, Row, best, timed


def regression(n, kept=1.0):
    rng = np.random.default_rng(n)
    x = rng.normal(size=(n, 2))
    y = 1 + x @ [2.0, -1.0] + rng.normal(size=n) + 8 * (rng.random(n) < 0.05)
    x, y = x[: int(kept * n)], y[: int(kept * n)]
    with pm.Model() as model:
        line = pm.Normal("a", 0, 10) + x @ pm.Normal("b", 0, 10, shape=2)
        pm.Normal("y", line, pm.HalfNormal("sigma", 5), observed=y)
    return model


def job_compare():
    fits = pb.sample_all(regression(1000), **CHAINS)
    first, _ = timed(lambda: pb.compare(fits, cores=1))
    fold, _ = timed(lambda: pb.sample_all(regression(1000, kept=0.9), **CHAINS))
    ours = best(lambda: pb.compare(fits, cores=1), 2)
    peer = "ten-fold refits: one fold, times ten"
    yield Row("compare, three fits", "n = 1,000", ours, 10 * fold, peer, "s", 10, first)


def job_compare_large():
    """One run gives the fits and, at nine tenths of its time, the cost of a fold."""
    options = CHAINS | {"chains": 1, "draws": 500, "tune": 500}
    seconds, fits = timed(lambda: pb.sample_all(regression(100_000), **options))
    ours, _ = timed(lambda: pb.compare(fits, cores=1))
    peer = "ten-fold refits of one short chain: one run, times nine"
    yield Row("compare, three fits", "n = 100,000", ours, 9 * seconds, peer, "s", 10)


def logistic(size):
    rng = np.random.default_rng(size)
    x = rng.normal(size=(3000, size)) + 0.5 * rng.normal(size=(3000, 1))
    y = rng.random(3000) < special.expit(x @ rng.normal(size=size) / size**0.5)
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=x @ pm.Normal("beta", shape=size), observed=y)
    return model


def advi(model, accurate, seconds):
    """Run full-rank ADVI until it is first ``accurate``; say whether that came in time.

    Adam with a falling step needs fewer steps than PyMC's default. The checks are not timed.
    """
    step, reached, spent, start = pytensor.shared(0.02), [], [0.0], time.perf_counter()

    def check(approximation, losses, count):
        if count % 100:
            return
        began = time.perf_counter()
        step.set_value(0.02 / (1 + count / 200))
        [group] = approximation.groups
        mean, root = (group.params_dict[name].get_value() for name in ("mu", "L_tril"))
        factor = np.zeros((len(mean), len(mean)))
        factor[np.tril_indices(len(mean))] = root
        np.fill_diagonal(factor, np.logaddexp(0, np.diag(factor)))
        reached.append(accurate(mean, np.linalg.norm(factor, axis=1)))
        spent[0] += time.perf_counter() - began
        if reached[-1] or began - start > seconds:
            raise StopIteration

    options = {"obj_optimizer": pm.adam(learning_rate=step), "callbacks": [check]}
    pm.fit(10**7, "fullrank_advi", model, random_seed=1, progressbar=False, **options)
    return time.perf_counter() - start - spent[0], reached[-1]


def job_variational():
    for size in (2, 20, 200):
        model = logistic(size)
        nuts = pm.sample(model=model, tune=400, **CHAINS).posterior["beta"].values.reshape(-1, size)

        def accurate(mean, sd, nuts=nuts):
            errors = np.append(mean - nuts.mean(axis=0), sd - nuts.std(axis=0))
            return np.abs(errors / np.tile(nuts.std(axis=0), 2)).max() < 0.1

        def fit(model=model):
            return pb.sample_variational(model=model, random_seed=1, progressbar=False)

        first, result = timed(fit)
        q = result.variational
        assert accurate(q["q_mean"].values, np.linalg.norm(q["q_root"].values, axis=1))
        advi(model, accurate, 0)  # fills the compiler's cache
        peer, reached = advi(model, accurate, 15)
        name = "pm.fit" if reached else "pm.fit, stopped short of that accuracy"
        task = "sample_variational, to 0.1 sd of NUTS"
        yield Row(task, f"{size} parameters", best(fit, 2), peer, name, "s", 5, first)


def job_sensitivity():
    model = regression(1000)
    robust = pb.generalize(model)
    result = pm.sample(model=robust, **CHAINS)
    rates = result.constant_data["y_learning_rate"].item() * np.geomspace(0.1, 10, 10)

    def plot():
        return pb.plot_sensitivity(result, model=robust, rates=rates)

    def run(rate):
        pm.set_data({"y_learning_rate": rate}, model=robust)
        return timed(lambda: pm.sample(model=robust, **CHAINS))[0]

    first, ours = timed(plot)[0], best(plot, 2)
    peer, name = 5 * (run(rates[2]) + run(rates[7])), "ten runs of pm.sample: two, times five"
    yield Row("plot_sensitivity, ten rates", "n = 1,000", ours, peer, name, "s", 4, first)
