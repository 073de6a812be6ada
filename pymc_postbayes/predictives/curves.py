"""The base of the fitted predictives that have a posterior for a whole curve."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pymc_postbayes._data import Array
from pymc_postbayes._numerics.margin import Lattice
from pymc_postbayes.predictives.base import Future, Population
from pymc_postbayes.predictives.column import paired
from pymc_postbayes.predictives.covariates import Covariates
from pymc_postbayes.predictives.ordering import Rows

_CELLS = 4_000_000


@dataclass(frozen=True, eq=False)
class CurveFit:
    """A fit with curves."""

    data: Rows
    covariates: Covariates

    def simulate(
        self, rng: np.random.Generator, draws: int, last: float, kept: int, limit: bool, jax: bool
    ) -> Future:
        """Resample up to observation ``last``, keeping the first ``kept`` imputed values."""
        future = self._simulate(rng, draws, last, kept, limit, jax)
        population, source = future.limit, self.data.source
        if population is not None:
            rows = None if population.rows is None else source[population.rows]
            population = Population(population.weights, self._inside(population.values), rows)
        return Future(future.curves, self._inside(future.imputed), source[future.rows], population)

    @property
    def batch(self) -> int:
        """The most draws to simulate at once."""
        return int(np.clip(_CELLS // self._cells, 1, 250))

    @property
    @abstractmethod
    def _cells(self) -> int:
        """About how many numbers one draw holds."""

    def _inside(self, values: Any) -> Array:
        """Bend the tails beyond the data, so that positive columns and shares stay such.

        A model or a statistic may be undefined outside, where a smooth fit has a little mass.
        """
        low, high = self._ends
        if (low > 0).any():
            below = (values < low) & (low > 0)
            values = np.where(
                below, low / (1 + (low - values).clip(0) / np.where(low > 0, low, 1)), values
            )
        if (shares := (low > 0) & (high < 1)).any():
            room = np.where(shares, 1 - high, 1)
            bent = 1 - room / (1 + (values - high).clip(0) / room)
            values = np.where((values > high) & shares, bent, values)
        return values

    @cached_property
    def _ends(self) -> tuple[Array, Array]:
        return self.data.values.min(axis=0), self.data.values.max(axis=0)

    @abstractmethod
    def _simulate(
        self, rng: np.random.Generator, draws: int, last: float, kept: int, limit: bool, jax: bool
    ) -> Future:
        """The same, with rows numbered as in ``data``."""


@dataclass(frozen=True, eq=False)
class ColumnFit(CurveFit):
    """A fit to one column, which is continuous or else rounded to a ``lattice``."""

    lattice: Lattice | None

    @abstractmethod
    def _law(self, values: Array, rows: Array) -> tuple[Array, Array]:
        """The log density and the CDF before any rounding, each value at its own covariates."""

    @abstractmethod
    def _draw(self, rng: np.random.Generator, size: int, rows: Array) -> Array:
        """Draws before any rounding, of shape (size, rows)."""

    def logpdf(self, y: Any, covariates: Any = None) -> Array:
        """The log density in the data's units; for counts, the log probability."""
        values, rows, shape = paired(self.covariates, y, covariates)
        logs = self._law(values, rows)[0]
        if self.lattice is not None:
            cdf = self._law(self.lattice.edges(values), np.tile(rows, (2, 1)))[1]
            mass = np.diff(np.split(cdf, 2), axis=0)[0]
            logs = np.where(mass > 1e-9, np.log(mass.clip(1e-9) / self.lattice.step), logs)
            logs[self.lattice.bounded & (values < self.lattice.origin)] = -np.inf
        return logs.reshape(shape)[()]

    def cdf(self, y: Any, covariates: Any = None) -> Array:
        """The chance of a value at or below ``y``."""
        values, rows, shape = paired(self.covariates, y, covariates)
        if self.lattice is not None:
            values = self.lattice.edges(values)[len(values) :]
        return self._law(values, rows)[1].reshape(shape)[()]

    def sample(self, size: int = 1, covariates: Any = None, random_seed: Any = None) -> Array:
        """Independent draws, of shape (size,), or (size, rows of ``covariates``)."""
        rows = self.covariates.as_rows("covariates", covariates)
        values = self._rounded(self._draw(np.random.default_rng(random_seed), size, rows))
        return values if self.covariates.count else values[:, 0]

    def _inside(self, values: Any) -> Array:
        return super()._inside(values) if self.lattice is None else values

    def _rounded(self, values: Array) -> Array:
        return values if self.lattice is None else self.lattice.round(values)

    def _points(self, grid: Array) -> Array:
        """Where the unrounded law must be known to give the curves on ``grid``."""
        return grid if self.lattice is None else self.lattice.edges(grid)

    def _curves(self, pdf: Array, cdf: Array) -> dict[str, Array]:
        """The curves on a grid, from the unrounded ones at its ``_points``."""
        if self.lattice is not None:
            below, cdf = np.split(cdf, 2, axis=-1)
            pdf = np.maximum(cdf - below, 0) / self.lattice.step
        return {"pdf": pdf, "cdf": cdf.clip(0, 1)}
