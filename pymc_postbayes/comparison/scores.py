"""Scoring rows by weighted draws of their predictive."""

from typing import NamedTuple, Self

import numpy as np

from pymc_postbayes._data import Array
from pymc_postbayes._numerics import forecast

# The columns of an array of scores. The last is the effective share of the draws in the density.
CRPS, ELPD, COVERED, EVENNESS = range(4)


class Forecast(NamedTuple):
    """Draws of some rows, ready to be scored under several sets of weights."""

    errors: Array
    log_densities: Array

    @classmethod
    def of(cls, simulated: Array, observed: Array, log_densities: Array | None = None) -> Self:
        """From ``simulated`` (draws, rows[, columns]) and ``log_densities`` (draws, rows)."""
        errors = (simulated - observed).reshape(len(simulated), len(observed), -1)
        logs = np.zeros((len(observed), 0)) if log_densities is None else log_densities.T
        return cls(np.ascontiguousarray(errors.transpose(1, 2, 0)), np.ascontiguousarray(logs))

    def score(self, prob: float, weights: Array | None = None) -> Array:
        """The rows' scores, under normalised ``weights`` of shape ([rows,] draws)."""
        draws = self.errors.shape[2]
        weights = np.full(draws, 1 / draws) if weights is None else weights
        return forecast.score(*self, np.ascontiguousarray(np.atleast_2d(weights)), prob)
