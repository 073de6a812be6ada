"""Statistics of a population: the named ones for a whole batch, and the user's draw by draw."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from pymc_postbayes._data import Array, Sample
from pymc_postbayes._numerics.dirichlet import halfway
from pymc_postbayes.predictives.base import Population

NAMES = ("mean", "median", "std", "var")

Statistic = str | Callable[..., Any]


def as_statistics(statistics: Any) -> dict[str, Statistic]:
    """Check the argument ``statistics``, and give each its name."""
    if statistics is None:
        return {}
    if not isinstance(statistics, Mapping):
        many = isinstance(statistics, Iterable) and not isinstance(statistics, str)
        listed = list(statistics) if many else [statistics]
        statistics = {str(getattr(x, "__name__", x)): x for x in listed}
        if len(statistics) < len(listed):
            raise ValueError("Two of `statistics` share a name. Pass a dict that names each one.")
    for name, statistic in statistics.items():
        if not (callable(statistic) or (isinstance(statistic, str) and statistic in NAMES)):
            raise ValueError(
                f"`statistics` holds {statistic!r}. Each must be one of {list(NAMES)}, or a "
                "function f(values, weights)."
            )
        if not isinstance(name, str) or name in ("", "chain", "draw", "step") or "/" in name:
            raise ValueError(
                f"{name!r} cannot name a statistic. Use text without '/', other than 'chain', "
                "'draw' and 'step'."
            )
    return dict(statistics)


class Statistics:
    """Reads ``statistics`` off populations that grew from ``data`` and its ``covariates``.

    The user's functions are tried on the data at once, so that a bad one fails before any work.
    """

    def __init__(
        self, statistics: Mapping[str, Statistic], data: Sample, covariates: Array | None
    ) -> None:
        self.data, self.covariates = data, covariates
        self.named = {name: x for name, x in statistics.items() if isinstance(x, str)}
        self.functions = {name: x for name, x in statistics.items() if callable(x)}
        self.names = list(statistics)
        self.conditional = {name for name, f in self.functions.items() if _takes_covariates(f)}
        if self.conditional and covariates is None:
            raise ValueError(f"The statistics {sorted(self.conditional)} need `covariates`.")
        for name in self.functions:
            self._apply(name, Population(data.weights[None] / data.size))

    def __call__(self, population: Population | None) -> dict[str, Array]:
        if population is None:
            return {}
        found = {name: self._apply(name, population) for name in self.functions}
        found |= {name: self._named(kind, population) for name, kind in self.named.items()}
        return {name: found[name] for name in self.names}

    def _named(self, kind: str, population: Population) -> Array:
        weights, values = population.weights, population.values
        if values is not None:
            found = _of_values(kind, weights, values.reshape(*weights.shape, -1))
        elif kind == "median":
            found = np.column_stack(
                [
                    x[halfway(weights if at is None else weights.take(at, 1))]
                    for x, at in self._sorted
                ]
            )
        else:
            centre, deviations, squares = self._centred
            shift = weights @ deviations
            found = centre + shift if kind == "mean" else (weights @ squares - shift**2).clip(0)
        found = found.reshape(len(weights), *self.data.values.shape[1:])
        return np.sqrt(found) if kind == "std" else found

    @cached_property
    def _columns(self) -> Array:
        return self.data.values.reshape(len(self.data.values), -1)

    @cached_property
    def _centred(self) -> tuple[Array, Array, Array]:
        """Sums about the mean keep their precision, however far from zero the data lie."""
        centre = self.data.weights @ self._columns / self.data.size
        return centre, self._columns - centre, (self._columns - centre) ** 2

    @cached_property
    def _sorted(self) -> list[tuple[Array, np.ndarray | None]]:
        """Each column in order, with the rows' places in it unless it was in order already."""
        return [
            (x, None) if (x[:-1] <= x[1:]).all() else (np.sort(x), np.argsort(x))
            for x in self._columns.T
        ]

    def _apply(self, name: str, population: Population) -> Array:
        function, found = self.functions[name], []
        weights, values, rows = population
        if values is None:
            values = np.broadcast_to(self.data.values, (len(weights), *self.data.values.shape))
        rows = np.broadcast_to(np.arange(weights.shape[1]) if rows is None else rows, weights.shape)
        try:
            for x, w, at in zip(values, weights, rows, strict=True):
                more = {"covariates": self.covariates[at]} if name in self.conditional else {}  # type: ignore[index]
                # Copies, since a function may sort or scale its arguments in place.
                found.append(function(x.copy(), w.copy(), **more))
        except Exception as error:
            error.add_note(f"The statistic {name!r} is called as f(values, weights).")
            raise
        try:
            if found[0] is not None:
                return np.array(found, dtype=float)
        except (TypeError, ValueError):
            pass
        raise ValueError(
            f"The statistic {name!r} must return a number, or an array of one shape for every "
            f"draw; got {found[0]!r}."
        )


def _takes_covariates(function: Callable[..., Any]) -> bool:
    try:
        return "covariates" in inspect.signature(function).parameters
    except ValueError:  # a built-in without a signature
        return False


def _of_values(kind: str, weights: Array, values: Array) -> Array:
    """A named statistic, as a variance for "std", of each draw's own (atoms, columns)."""
    if kind == "median":
        draws, columns = np.arange(len(values)), []
        for column in np.moveaxis(values, 2, 0):
            order = np.argsort(column, axis=1)
            middle = halfway(np.take_along_axis(weights, order, axis=1))
            columns.append(column[draws, order[draws, middle]])
        return np.column_stack(columns)
    mean = weights[:, None] @ values
    return mean if kind == "mean" else weights[:, None] @ (values - mean) ** 2
