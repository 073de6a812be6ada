"""The Bayesian bootstrap."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_postbayes._data import Array, Sample
from pymc_postbayes.predictives.base import Population


@dataclass(frozen=True)
class BayesianBootstrap:
    """The Pólya urn."""

    def fit(self, observed: Any, covariates: Any = None, weights: Any = None) -> "Urn":
        return Urn(Sample.of("observed", observed, weights))


@dataclass(frozen=True, eq=False)
class Urn:
    data: Sample

    def limit(self, rng: np.random.Generator, draws: int) -> Population:
        weights: Array = rng.dirichlet(self.data.weights, draws)
        return Population(weights)
