"""Scoring rows by weighted draws of their predictive. Arrays are (rows, draws[, columns])."""

import numpy as np
from scipy import special

from pymc_postbayes._data import Array

_ENERGY_PAIRINGS = 4


def log_score(log_densities: Array, weights: Array) -> Array:
    """The log-density of the mixture."""
    with np.errstate(divide="ignore"):
        return special.logsumexp(log_densities + np.log(weights), axis=1)


class Forecast:
    """Simulated values of each row, ready to be scored under several sets of weights."""

    def __init__(self, simulated: Array, observed: Array) -> None:
        self.errors = simulated - observed[:, None]
        if self.errors.ndim == 2:
            self._order = np.argsort(self.errors, axis=1)
            self._sorted = np.take_along_axis(self.errors, self._order, axis=1)

    def crps(self, weights: Array) -> Array:
        """``E|X - y| - E|X - X'| / 2``, over distinct draws: the energy score for vectors."""
        if self.errors.ndim == 3:
            return self._energy(weights)
        weights = np.take_along_axis(weights, self._order, axis=1)
        rank = 2 * np.cumsum(weights, axis=1) - weights - 1
        pairs = np.maximum(1 - np.einsum("rs,rs->r", weights, weights), 1e-12)
        spread = np.einsum("rs,rs,rs->r", weights, rank, self._sorted) / pairs
        return np.einsum("rs,rs->r", weights, np.abs(self._sorted)) - spread

    def covered(self, weights: Array, prob: float) -> Array:
        """Whether the central interval holds the row; for a vector, the share of its columns.

        A count that straddles an end of the interval is covered in proportion, so that a right
        model covers ``prob`` of its counts too.
        """
        below = np.einsum("rs,rs...->r...", weights, self.errors < 0)
        tied = np.einsum("rs,rs...->r...", weights, self.errors == 0)
        low, high = (1 - prob) / 2, (1 + prob) / 2
        overlap = np.clip(below + tied, low, high) - np.clip(below, low, high)
        inside = (below >= low) & (below <= high)
        share = np.where(tied > 1e-12, overlap / np.maximum(tied, 1e-12), inside)
        return share.reshape(len(share), -1).mean(axis=1)

    def _energy(self, weights: Array) -> Array:
        draws = weights.shape[1]
        spread, mass = np.zeros(len(weights)), np.full(len(weights), 1e-300)
        # Distant positions, because neighbours in a chain are alike.
        for lag in np.linspace(0.2 * draws, 0.5 * draws, _ENERGY_PAIRINGS).astype(int):
            pairs = weights * np.roll(weights, lag, axis=1)
            gaps = np.linalg.norm(self.errors - np.roll(self.errors, lag, axis=1), axis=2)
            spread += (pairs * gaps).sum(axis=1)
            mass += pairs.sum(axis=1)
        return (weights * np.linalg.norm(self.errors, axis=2)).sum(axis=1) - spread / mass / 2
