"""Reading a model's parameters off resampled populations."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm

from pymc_postbayes._data import Array
from pymc_postbayes._model import Parameters
from pymc_postbayes._optimize import minimize
from pymc_postbayes.generalized.modes import find_modes
from pymc_postbayes.generalized.objective import TermFunction
from pymc_postbayes.generalized.terms import read_terms
from pymc_postbayes.predictives.base import Population
from pymc_postbayes._data import Sample


class Estimator:
    """The minimiser of a model's loss, as a function of the population."""

    def __init__(
        self, model: pm.Model, *, loss: Any = None, prior: Any = "auto", weights: Any = None,
        importance: Any = None, groups: Any = None, backend: str | None = None,
    ) -> None:
        self.parameters = Parameters(model)
        [term] = read_terms(model, loss)
        if weights is not None:
            weights = weights[term.name] if isinstance(weights, Mapping) else weights
            term = term.rebuilt(frequencies=weights)
        self.terms, self.data = [term], term.data
        self.mode = find_modes(self.parameters, self.terms)[0]
        self.centre, self.attrs = self.mode.theta, {"prior": False}

    def read(self, population: Population, rng: np.random.Generator) -> tuple[Array, np.ndarray]:
        """Each population's minimiser, and whether the search for it converged."""
        function, fits = TermFunction(self.parameters, self.terms[0]), []
        for k, weights in enumerate(population.weights * self.data.size):
            values = self.data.values if population.values is None else population.values[k]
            tables = self.terms[0].tabulate(Sample(values, weights))
            fits.append(minimize(lambda x: function(x, tables), self.centre, basis=self.mode.basis, whiten=False))
        return np.array([x.theta for x in fits]), np.array([x.converged for x in fits])
