"""The copula recursion after the data, which can be evaluated at any standardised point."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy import special, stats

from pymc_postbayes._data import Array
from pymc_postbayes._numerics import copula, copula_blocks
from pymc_postbayes._numerics.copula import Places

_CHUNK = 1024  # points that stay in the processor's cache together


@dataclass(frozen=True, eq=False)
class Literal:
    """Each order's innovations, (rows, columns), replayed step by step: quadratic in the rows.

    ``score`` is the summed one-step log density, less that of the start, averaged over orders.
    """

    innovations: list[Array]
    rows: list[Places]
    rho: Array
    floor: float
    score: float

    @classmethod
    def fit(
        cls, scores: Array, places: Places, orders: Iterable[np.ndarray], rho: Array, floor: float
    ) -> "Literal":
        innovations, rows, totals = [], [], []
        for order in orders:
            state, here = copula.start(scores[order]), places.take(order)
            found = np.empty((len(order), len(rho)))
            copula.recurse(state, here, found, here, copula.rates(1, len(order)), rho, floor, True)
            innovations.append(found)
            rows.append(here)
            totals.append(np.log(state[:, 2]).sum())
        return cls(innovations, rows, rho, floor, float(np.mean(totals)))

    def state(self, scores: Array, places: Places) -> Array:
        """The state at points (points, columns) of the even mixture of the orders."""
        chunks = [slice(first, first + _CHUNK) for first in range(0, len(scores), _CHUNK)]
        return np.concatenate([self._mixed(scores[c], places.take(c)) for c in chunks], axis=-1)

    def replay(self, order: int, scores: Array, places: Places) -> Array:
        """The state of one order, for the leading columns."""
        state, steps = copula.start(scores), self.innovations[order]
        rate = copula.rates(1, len(steps))
        copula.recurse(state, places, steps, self.rows[order], rate, self.rho, self.floor, False)
        return state

    def _mixed(self, scores: Array, places: Places) -> Array:
        states = np.array([self.replay(k, scores, places) for k in range(len(self.rows))])
        # A column's conditional law weighs the orders by their density for the earlier columns.
        logs = np.log(states[:, :, 2])
        shares = special.softmax(logs.cumsum(axis=1) - logs, axis=0)
        return (states * shares[:, :, None]).sum(axis=0)


@dataclass(frozen=True, eq=False)
class Tabulated:
    """One column without covariates, carried on nodes through blocks of rows: linear in them."""

    nodes: Array
    column: Array
    rho: Array
    score: float

    @classmethod
    def fit(
        cls, nodes: Array, positions: Array, orders: Iterable[np.ndarray], rho: Array
    ) -> "Tabulated":
        """``positions`` are the data's fractional indices among the nodes."""
        table = copula_blocks.table(float(rho[0]), copula_blocks.FITTING_BLOCK)
        rate, columns, totals = copula.rates(1, len(positions)), [], []
        for order in orders:
            column, ratios = copula.start(nodes[:, None])[0], positions[order]
            copula_blocks.run(column, table, rate, np.empty(len(rate)), ratios, True, len(nodes))
            columns.append(column)
            totals.append(np.log(ratios).sum())
        return cls(nodes, np.mean(columns, axis=0), rho, float(np.mean(totals)))

    def state(self, scores: Array, places: Places) -> Array:
        """The state at points (points, 1); beyond the nodes the start's tails go on, rescaled."""
        probits, at = np.empty(len(self.nodes)), scores[:, 0]
        copula.read(self.column, 0, probits)
        held = at.clip(self.nodes[0], self.nodes[-1])
        state = copula.start(np.interp(at, self.nodes, probits)[:, None])
        beyond = np.exp(stats.norm.logsf(np.abs(at)) - stats.norm.logsf(np.abs(held)))
        state[0, :2] *= np.where([at < held, at > held], beyond, 1)
        state[0, 2] = np.exp(np.interp(at, self.nodes, np.log(self.column[2])))
        return state


def nodes_for(scores: Array, count: int) -> Array:
    """Rising scores: half of them even steps, and half following the data."""
    even = np.linspace(min(-5.5, scores.min() - 1.5), max(5.5, scores.max() + 1.5), count // 2)
    return np.union1d(even, np.quantile(scores, np.linspace(0, 1, count // 2)))
