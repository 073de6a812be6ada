"""One small result of each kind. ``python -m tests.storage.kinds`` stores those that are missing.

The stored files stand for results that users keep, so they are never written again.
"""

from pathlib import Path

import numpy as np

import pymc_postbayes as pb
from pymc_postbayes._results import FORMAT_VERSION
from tests.models import QUIET, linear, resample, sample

FILES = Path(__file__).parent / "files"
X = np.linspace(-2, 2, 30)
Y = X + np.sin(np.arange(30) ** 2)


def model():
    return linear(X, Y)


def free(predictive, **options):
    return resample(50, chains=2, observed=Y, predictive=predictive, **options)


KINDS = {
    "generalized": lambda: sample(pb.generalize(model()), 100, tune=200),
    "variational": lambda: pb.sample_variational(
        100, chains=2, model=pb.generalize(model()), **QUIET
    ),
    "bootstrap": lambda: resample(
        50, chains=2, model=model(), loss=pb.Energy(), population=33, paths=True
    ),
    "plug-in": lambda: resample(100, chains=2, model=model(), predictive=pb.PlugIn()),
    "statistics": lambda: free(
        pb.BayesianBootstrap(), statistics=["mean"], groups=np.arange(30) // 2
    ),
    "copula": lambda: free(pb.Copula(grid=[-1, 0, 1], at=[0, 1]), covariates=X),
    "quantiles": lambda: free(pb.QuantileFunction([0.25, 0.75])),
}

if __name__ == "__main__":
    for name, make in KINDS.items():
        if not (path := FILES / f"{name}-{FORMAT_VERSION}.nc").exists():
            make().to_netcdf(str(path), engine="h5netcdf")
