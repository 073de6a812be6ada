"""Standardising covariates, and the places at which a conditional curve may be asked for."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_postbayes._data import Array, as_values
from pymc_postbayes._numerics.margin import Start, robust_sd

_DEFAULT_PLACES = 16
_TAME = 10  # robust sds from the median


@dataclass(frozen=True, eq=False)
class Covariates:
    """The observed covariates, (rows, count), and a start for each column that varies."""

    table: Array
    starts: dict[int, Start]

    @classmethod
    def of(cls, table: Array, start: Callable[[Array], Start] = Start.normal) -> "Covariates":
        return cls(table, {k: start(column) for k, column in enumerate(table.T) if np.ptp(column)})

    @property
    def count(self) -> int:
        return self.table.shape[1]

    def as_rows(self, name: str, given: Any) -> Array:
        """Check new covariates. Where the fit has none, there is one row without columns."""
        if (given is None) != (self.count == 0):
            raise ValueError(
                f"The fit has {self.count} covariates, so `{name}` "
                f"{'is needed' if self.count else 'must be left out'}."
            )
        if given is None:
            return np.empty((1, 0))
        rows = as_values(name, given)
        if rows.ndim == 1:
            rows = rows[:, None] if self.count == 1 else rows[None]
        if rows.shape[1:] != (self.count,):
            raise ValueError(
                f"`{name}` has the shape {np.shape(given)}, but the fit has {self.count} "
                "covariates. Pass a column for each."
            )
        return rows

    def scores(self, rows: Array) -> Array:
        """The columns that vary, standardised."""
        columns = [start.scores(rows[:, k]) for k, start in self.starts.items()]
        return np.reshape(columns, (len(columns), len(rows))).T

    def positions(self, rows: Array) -> Array:
        """The columns that vary, in robust sds near their medians and logarithmic far out."""
        table = self.table[:, list(self.starts)]
        offsets = rows[:, list(self.starts)] - np.median(table, axis=0)
        return np.arcsinh(offsets / [min(robust_sd(column), column.std()) for column in table.T])

    def places(self, at: Any, supported: Callable[[Array], np.ndarray]) -> Array:
        """The rows ``at``, refused where the data say nothing; by default, rows across the data."""
        if at is None and self.count:
            distinct = np.unique(self.table, axis=0)
            if len(distinct) > _DEFAULT_PLACES and self.count == 1:
                # Even steps, out to the last rows that are not wild.
                tame = distinct[np.abs(self.positions(distinct)) < np.arcsinh(_TAME)]
                distinct = np.unique(np.linspace(tame[0], tame[-1], _DEFAULT_PLACES))[:, None]
            picks = np.unique(np.linspace(0, len(distinct) - 1, _DEFAULT_PLACES).astype(int))
            rows = distinct[picks][supported(distinct[picks])]
            if len(rows) == 0:
                raise ValueError(
                    "The rows of 'covariates' lie too far apart to learn a conditional "
                    "distribution at any of them. Use fewer covariates, or a model."
                )
            return rows
        rows = self.as_rows("at", at)
        low, high = self.table.min(axis=0), self.table.max(axis=0)
        known = (np.abs(rows - rows.clip(low, high)) <= 0.1 * (high - low)).all(axis=1)
        if self.count:
            known &= supported(rows)
        if not known.all():
            raise ValueError(
                f"`at` asks for the covariates {rows[np.argmin(known)].tolist()}, too far from the "
                "observed ones: the answer would be an assumption with a narrow band around it. "
                "Ask among the data, or extrapolate with a model."
            )
        return rows
