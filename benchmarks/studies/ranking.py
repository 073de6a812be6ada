"""How often ``compare`` picks rightly: ``python -m benchmarks.studies.ranking [--sets 100]``.

A Normal model is fitted to Normal data, clean or with a share moved by ten sds. Compiling two
samplers for each data set would take hours, so both posteriors are drawn by importance resampling.
"""

import argparse

import numpy as np
import pandas as pd
import pymc as pm

import pymc_postbayes as pb
from pymc_postbayes._results import build_result
from pymc_postbayes.generalized.fitted import read_fitted
from pymc_postbayes.generalized.importance import Proposal, adapt


def draw(model, rng):
    rough = pb.sample_variational(100, model=model, random_seed=rng, progressbar=False)
    fitted = read_fitted("q", rough, model)
    sample = adapt(fitted.target.log_density, Proposal.matching(fitted.thetas), 8192, rng)
    thetas = rng.choice(sample.points, 4000, p=sample.weights)
    return build_result(fitted.target.parameters.constrain(thetas), chains=4, attrs={}, model=model)


def rank(n, outliers, rng):
    y = rng.normal(size=n) + 10 * (np.arange(n) < outliers * n)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, 10), pm.HalfNormal("sigma", 5), observed=y)
    models = {"bayes": model, "generalized": pb.generalize(model)}
    table = pb.compare({name: draw(x, rng) for name, x in models.items()}, model=models)
    return {"best": table.index[0], "z": table["crps_diff"].iloc[1] / table["crps_diff_se"].iloc[1]}


def run(sets, n, outliers):
    return pd.DataFrame(rank(n, outliers, np.random.default_rng(seed)) for seed in range(sets))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", type=int, default=100)
    parser.add_argument("--rows", type=int, default=100)
    parser.add_argument("--outliers", type=float, nargs="+", default=[0.0, 0.1])
    options = parser.parse_args()
    for share in options.outliers:
        table = run(options.sets, options.rows, share)
        robust, apart = (table["best"] == "generalized").mean(), (table["z"] > 1.96).mean()
        print(f"Outliers {share:.0%}: robust fit first {robust:.0%}, significant {apart:.0%}")
