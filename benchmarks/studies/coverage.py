"""How often 90% intervals cover: ``python -m benchmarks.studies.coverage [--sets 400]``.

Data set k of a cell has seed k, so a run can stop and go on. Compiling a sampler for each of
thousands of data sets would take days, so the tuned log-density is integrated directly: by
importance sampling, or by preconditioned Hamiltonian chains in a hierarchy.
"""

import argparse
import gc
import json
import os
import re
import time
import warnings
from pathlib import Path

import numpy as np
from scipy import stats

import pymc_postbayes as pb
from benchmarks.studies.coverage_cases import SCENARIOS, TRUTH, build, simulate
from benchmarks.studies.output import write_table
from pymc_postbayes._model import Parameters
from pymc_postbayes._optimize import as_matrix, minimize, probe
from pymc_postbayes.generalized.objective import blocks_of
from pymc_postbayes.generalized.settings import Settings
from pymc_postbayes.generalized.target import Target
from pymc_postbayes.generalized.terms import untuned_terms, with_settings
from pymc_postbayes.generalized.tuning import tune
from pymc_postbayes.martingale.fitting.descent import hessian
from pymc_postbayes.martingale.fitting.risk import Risk

ROOT = Path(__file__).parents[2]
RESULTS = ROOT / "benchmarks" / "results" / "coverage.json"
SIZES = (50, 200, 1000)
LOSSES = {
    "default": pb.MMD(outliers=0.25),
    "MMD": pb.MMD(),
    "Energy": pb.Energy(),
    "CvM": pb.CvM(),
    "KS": pb.KS(),
    "Wasserstein": pb.Wasserstein(),
    "Wasserstein(2)": pb.Wasserstein(2),
    "LogLoss": pb.LogLoss(),
    "BetaDivergence": pb.BetaDivergence(),
    "GammaDivergence": pb.GammaDivergence(),
    "Hellinger": pb.Hellinger(),
    "KSD": pb.KSD(),
}
FITS = {kind: ["default", "Bayes"] for kind in TRUTH}
FITS["location"] += list(LOSSES)[1:]
FITS["linear"].append("Student-t")
FITS["hierarchical"].append("Student-t")


class Posterior:
    """Minus the log-density of one fit, for a stack of unconstrained vectors."""

    def __init__(self, kind, fit, data):
        self.parameters = Parameters(build(kind, *data, student=fit == "Student-t"))
        [term] = untuned_terms(self.parameters.model)
        term = with_settings(term, Settings(LOSSES[fit])) if fit in LOSSES else term
        self.tuning = tune(self.parameters, [term])
        [function], [self.calibration] = self.tuning.functions, self.tuning.calibrations
        self.target = Target(self.parameters, [function.term.rebuilt(rate=1.0)])
        self.risk = Risk(self.parameters, self.target.terms, [slice(None)], term.data.weights)

    def values(self, thetas):
        change = self.calibration.adjustment
        losses = self.target.loss(change(thetas) if change else thetas)
        losses += change.penalty(thetas) if change else 0
        return self.calibration.rate * losses - self.target.log_prior(thetas)

    def __call__(self, thetas):
        change, rate = self.calibration.adjustment, self.calibration.rate
        values, slopes = self.risk.loss(change(thetas) if change else thetas)
        if change:
            values += change.penalty(thetas)
            slopes = np.array([*map(change.pull_back, thetas, slopes)])
        prior = self.risk.prior(thetas)
        return rate * values + prior[0], rate * slopes + prior[1]

    def one(self, theta):
        return tuple(x[0] for x in self(theta[None]))


def importance_draws(posterior, rng):
    if spread := posterior.tuning.spreads.get("y"):
        centre, basis = posterior.tuning.start, spread.basis
    else:
        mode = minimize(posterior.one, posterior.tuning.start)
        centre, basis = mode.theta, as_matrix(mode.basis)
    proposal = stats.multivariate_t(np.zeros(len(centre)), df=5)
    for _ in range(3):
        points = proposal.rvs(1000, random_state=rng)
        thetas = centre + points @ basis.T
        log_weights = np.nan_to_num(-posterior.values(thetas), nan=-np.inf) - proposal.logpdf(
            points
        )
        weights = np.exp(log_weights - log_weights.max())
        if weights.sum() ** 2 > 350 * (weights @ weights):
            break
        centre = np.average(thetas, 0, weights)
        basis = np.linalg.cholesky(np.cov(thetas.T, aweights=np.sqrt(weights)))
    return thetas, weights


def hamiltonian_draws(posterior, rng, chains=12, warm_up=15, length=60):
    parameters, start = posterior.parameters, posterior.tuning.start
    effects = blocks_of(parameters, [rv for rv in parameters.rvs if rv.name != "tau"])
    start = minimize(posterior.one, start, blocks=effects, whiten=False, tolerance=0.1).theta
    basis = np.diag(probe(posterior.one, start, blocks_of(parameters, parameters.rvs)))
    heights, axes = np.linalg.eigh(hessian(lambda x, _: posterior(x), start, basis, 0.5))
    basis = basis @ axes / np.sqrt(np.maximum(np.abs(heights), 0.02))
    thetas = start + 0.7 * rng.standard_normal((chains, len(start))) @ basis.T
    (values, slopes), kept = posterior(thetas), []
    for _ in range(warm_up + length):
        step, moved, slope = rng.uniform(0.15, 0.45, (chains, 1)), thetas, slopes
        momenta = rng.standard_normal(thetas.shape)
        energy = values + (momenta**2).sum(axis=1) / 2
        for _ in range(6):
            momenta = momenta - step * (slope @ basis) / 2
            moved = moved + step * momenta @ basis.T
            value, slope = posterior(moved)
            momenta = momenta - step * (slope @ basis) / 2
        at = np.log(rng.random(chains)) < energy - value - (momenta**2).sum(axis=1) / 2
        thetas[at], values[at], slopes[at] = moved[at], value[at], slope[at]
        kept.append(thetas.copy())
    return np.concatenate(kept[warm_up:]), np.ones(chains * length)


def intervals(kind, fit, data, rng):
    posterior = Posterior(kind, fit, data)
    thetas, weights = (hamiltonian_draws if kind == "hierarchical" else importance_draws)(
        posterior, rng
    )
    draws = posterior.parameters.constrain(thetas, list(TRUTH[kind]))
    return {
        name: np.quantile(x, [0.05, 0.95], weights=weights, method="inverted_cdf")
        for name, x in draws.items()
    }


def target(kind, fit, scenario):
    """The truth; under heavy tails, the fit's own limit, from 400,000 rows."""
    if scenario != "heavy":
        return TRUTH[kind]
    flat = "linear" if kind == "hierarchical" else kind
    data = simulate(flat, scenario, 400_000, np.random.default_rng(10**6))
    posterior = Posterior(flat, fit, data)
    theta = posterior.tuning.start
    theta = theta if posterior.tuning.scale.any() else minimize(posterior.one, theta).theta
    limit = posterior.parameters.constrain(theta[None], list(TRUTH[flat]))
    # The noise is symmetric, so only a scale can differ from the truth.
    moved = limit if flat in ("poisson", "logistic") else {"sigma": limit["sigma"]}
    return TRUTH[kind] | {name: float(x[0]) for name, x in moved.items()}


def add_data_set(results, key):
    kind, fit, scenario, n = key.split("|")
    if key not in results:
        twins = [v for k, v in results.items() if k.startswith(f"{kind}|{fit}|{scenario}|")]
        truth = twins[0]["truth"] if twins else target(kind, fit, scenario)
        zeros = dict.fromkeys(truth, 0)
        results[key] = {"truth": truth, "sets": 0, "refused": 0, "hits": zeros, "widths": {**zeros}}
    cell = results[key]
    rng = np.random.default_rng(cell["sets"])
    try:
        found = intervals(kind, fit, simulate(kind, scenario, int(n), rng), rng)
    except ValueError:  # a refusal counts as a miss
        found = {}
        cell["refused"] += 1
    for name, (low, high) in found.items():
        cell["hits"][name] += int(low <= cell["truth"][name] <= high)
        cell["widths"][name] += float(high - low)
    cell["sets"] += 1


def write_tables(results):
    for kind, truth in TRUTH.items():
        rows = []
        for fit in FITS[kind]:
            for scenario in SCENARIOS:
                keys = [f"{kind}|{fit}|{scenario}|{n}" for n in SIZES]
                if not all(key in results for key in keys):
                    continue
                cells, bayes = [results[k] for k in keys], results.get(f"{kind}|Bayes|clean|1000")
                covered = [
                    " / ".join(f"{100 * c['hits'][p] / c['sets']:.0f}" for p in truth)
                    for c in cells
                ]
                sets, last = min(c["sets"] for c in cells), cells[-1]
                counts = ", ".join(dict.fromkeys(str(c["sets"]) for c in cells))
                widths = [
                    f"{last['widths'][p] / last['sets'] / bayes['widths'][p] * bayes['sets']:.2f}"
                    for p in truth
                    if bayes and scenario == "clean"
                ]
                rows.append(
                    [fit, scenario, *covered, counts, f"{30 / sets**0.5:.1f}", " / ".join(widths)]
                )
        header = ["Fit", "Data", *(f"n = {n:,}" for n in SIZES), "Sets", "Error", "Width"]
        write_table(f"coverage-{kind}", header, rows)


def stored():
    return json.loads(RESULTS.read_text()) if RESULTS.exists() else {}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", type=int, default=400, help="data sets for each cell")
    parser.add_argument("--cells", default="", help="a pattern over model|fit|data|n")
    parser.add_argument("--seconds", type=float, default=np.inf, help="stop after this long")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    gc.freeze()  # building graphs would otherwise keep sweeping every imported module
    results = stored()
    keys = [
        key
        for kind, fits in FITS.items()
        for key in (f"{kind}|{f}|{s}|{n}" for f in fits for s in SCENARIOS for n in SIZES)
        if re.search(options.cells, key)
    ]
    deadline = time.monotonic() + options.seconds
    try:
        while time.monotonic() < deadline:
            sets, key = min((results.get(key, {"sets": 0})["sets"], key) for key in keys)
            if sets >= options.sets:
                print("Done")
                break
            add_data_set(results, key)
    finally:
        results = stored() | {key: results[key] for key in keys if key in results}
        cells = ",\n".join(f"{json.dumps(k)}: {json.dumps(results[k])}" for k in sorted(results))
        (draft := RESULTS.with_suffix(f".{os.getpid()}")).write_text(f"{{\n{cells}\n}}\n")
        draft.replace(RESULTS)
        write_tables(results)


if __name__ == "__main__":
    main()
