"""Data for the recursive predictives, which take one row at a time, in several orders."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_postbayes._data import Array, Sample, as_values
from pymc_postbayes._numerics.margin import Lattice, robust_sd, spread_ties

MOST_ROWS = 5_000_000


def as_permutations(permutations: Any) -> int | tuple[tuple[int, ...], ...]:
    """Check a number of random orders, or a table with one order in each row."""
    table = np.asarray(permutations)
    if table.dtype.kind in "iu" and table.ndim == 0 and table >= 0:
        return int(table)
    is_table = table.dtype.kind in "iu" and table.ndim == 2 and table.size
    if is_table and (np.sort(table) == np.arange(table.shape[1])).all():
        return tuple(map(tuple, table.tolist()))
    raise ValueError(
        "`permutations` must be a number of random orders (0 keeps the data's own), or a table "
        "in which each row lists every row number once."
    )


def as_points(name: str, points: Any) -> tuple[Any, ...] | None:
    """Check numbers or a table of them, and freeze them as tuples."""
    if points is None:
        return None
    clean = as_values(name, points)
    if clean.ndim > 2:
        raise ValueError(f"`{name}` has {clean.ndim} dimensions. Pass numbers, or a table of rows.")
    return tuple(clean.tolist() if clean.ndim == 1 else map(tuple, clean.tolist()))


@dataclass(frozen=True, eq=False)
class Rows:
    """Values (n, columns) and covariates (n, count), with a row for each repeat.

    Random orders start from sorted rows and a fixed seed, so a fit is a function of the data
    alone, whatever their order.
    """

    values: Array
    covariates: Array
    source: np.ndarray  # each row's number in the user's data
    permutations: int | tuple[tuple[int, ...], ...]

    @classmethod
    def of(cls, who: str, observed: Any, covariates: Any, weights: Any, orders: Any) -> "Rows":
        sample = Sample.of("observed", observed, weights)
        n = len(sample.values)
        given = np.empty((n, 0)) if covariates is None else as_values("covariates", covariates)
        if len(given) != n or given.ndim > 2 or sample.values.ndim > 2:
            raise ValueError(
                f"{who} needs a vector or a table as 'observed', and a row of 'covariates' for "
                f"each of its rows; got the shapes {sample.values.shape} and {given.shape}."
            )
        if (sample.weights % 1).any() or sample.size > MOST_ROWS:
            raise ValueError(
                f"{who} takes one row at a time, so `weights` must be whole numbers, and there "
                f"can be at most {MOST_ROWS:,} rows with repeats. Use BayesianBootstrap."
            )
        values, given = sample.values.reshape(n, -1), given.reshape(n, -1)
        source = np.repeat(np.arange(n), sample.weights.astype(int))
        if isinstance(orders, tuple):
            if len(orders[0]) != len(source):
                raise ValueError(
                    f"Each order in `permutations` has {len(orders[0])} rows, but the data have "
                    f"{len(source)}."
                )
        elif orders:
            source = source[np.lexsort(np.hstack([values, given])[source].T)]
        constant = np.flatnonzero(np.ptp(values[source], axis=0) == 0)
        if len(constant):
            where = f"Column {constant[0]} of 'observed'" if values.shape[1] > 1 else "'observed'"
            raise ValueError(
                f"{where} is constant, and {who} needs a spread. Use BayesianBootstrap."
            )
        return cls(values[source], given[source], source, orders)

    def __len__(self) -> int:
        return len(self.values)

    def orders(self) -> Iterator[np.ndarray]:
        if isinstance(self.permutations, tuple):
            yield from map(np.array, self.permutations)
        elif self.permutations == 0:
            yield np.arange(len(self))
        else:
            yield from _balanced_orders(len(self), self.permutations)

    def require(self, least: int, who: str) -> None:
        if len(self) < least:
            raise ValueError(
                f"{who} needs at least {least} rows here, and 'observed' has {len(self)}. Use "
                "BayesianBootstrap, or a model."
            )


def _balanced_orders(n: int, count: int) -> Iterator[np.ndarray]:
    """Random orders of sorted rows which, ten together, take a row from each tenth at each step.

    Each is uniformly random, but the marks that their first rows leave on a fit cancel.
    """
    rng, group = np.random.default_rng(0), min(count, 10)
    strata = np.array_split(np.arange(n), group)
    for k in range(count):
        if k % group == 0:
            ranks = rng.permutation(n)
        shuffled = np.concatenate([rng.permutation(stratum) for stratum in strata])
        yield shuffled[(ranks + k * n // group) % n]


def unrounded(values: Array, who: str) -> tuple[Array, Lattice | None]:
    """One column with its ties spread out, and its lattice if it holds counts or scores."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) == 2:
        raise ValueError(
            f"'observed' takes only two values, which have no density for {who} to fit. Use "
            "BayesianBootstrap, or Copula with covariates for a classification."
        )
    lattice = Lattice.of(values)
    spread = spread_ties(values, lattice)
    top = np.argmax(counts)
    share, width = counts[top] / len(values), np.ptp(spread[values == distinct[top]])
    # A rounded value's share is at most about its cell's width in sds, or like its neighbours'.
    beside = np.sort(counts[max(top - 2, 0) : top + 3])[-2]
    rounded = share <= max(0.08, 2 * width / robust_sd(values)) or counts[top] < max(10, 4 * beside)
    if lattice is None and not rounded:
        raise ValueError(
            f"{share:.0%} of 'observed' is exactly {distinct[top]:g}, and a point mass has no "
            f"density for {who} to fit. Fit the other rows alone, or use BayesianBootstrap."
        )
    return spread, lattice
