"""How often ``compare`` picks rightly: ``python -m benchmarks.studies.ranking [SETS]``.

A Normal model is fitted to Normal data, clean or with a share moved by ten sds. Compiling two
samplers for each data set would take hours, so both posteriors are drawn by importance resampling.
"""

import sys

import numpy as np
import pandas as pd
import pymc as pm

import pymc_postbayes as pb
from benchmarks.studies.output import write_table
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
    sets, rows = int(sys.argv[1]) if sys.argv[1:] else 60, []
    for name, share in {"Clean": 0.0, "Outliers": 0.1}.items():
        table = run(sets, 100, share)
        robust, apart = (table["best"] == "generalized").mean(), (table["z"] > 1.96).mean()
        rows.append([name, sets, f"{robust:.0%}", f"{apart:.0%}"])
    write_table("ranking", ["Data", "Sets", "Robust fit first", "Difference significant"], rows)
