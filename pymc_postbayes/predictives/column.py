"""What the predictives of one column share: grids, counts, and atoms for a whole distribution."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from scipy.special import ndtri

from pymc_postbayes._data import Array, as_values
from pymc_postbayes._numerics.margin import Lattice
from pymc_postbayes.predictives.covariates import Covariates

TAIL = 5.2  # a default grid runs between the quantiles at these probits, 1e-7 from each end


def paired(covariates: Covariates, y: Any, given: Any) -> tuple[Array, Array, tuple[int, ...]]:
    """Check values and their covariates, repeating a single one of either; also the shape."""
    values, rows = as_values("y", y), covariates.as_rows("covariates", given)
    if len(rows) == 1:
        return values.ravel(), rows.repeat(values.size, axis=0), np.shape(y)
    if values.size not in (1, len(rows)):
        raise ValueError(
            f"There are {values.size} values and {len(rows)} rows of `covariates`. Pass one row "
            "for each value, or one for all."
        )
    return np.broadcast_to(values.ravel(), len(rows)), rows, (len(rows),)


def as_grid(grid: Any) -> Array:
    points = np.array(grid)
    if points.ndim != 1:
        raise ValueError("'observed' has one column, so `grid` must be a vector of its values.")
    return points


def lattice_grid(lattice: Lattice, values: Array) -> Array:
    """Every point of the lattice in the values' range, or the nearest ones if those are many."""
    ends = lattice.round(values[[0, -1]])
    count = round((ends[1] - ends[0]) / lattice.step) + 1
    return np.linspace(*ends, count) if count <= 1000 else np.unique(lattice.round(values))


def resolved(grid: Array, curves: Callable[[Array], tuple[Array, Array]]) -> Array:
    """Add points until the trapezoid rule holds for each density that ``curves`` gives.

    ``curves`` returns densities and CDFs, of shape (curves, points).
    """
    pdf, cdf = curves(grid)
    for allowed in [4e-3] + [1e-3] * 80:
        errors = np.abs((pdf[:, 1:] + pdf[:, :-1]) / 2 * np.diff(grid) - np.diff(cdf))
        if errors.sum(axis=1).max() < allowed or len(grid) > (1500 if len(pdf) == 1 else 500):
            break
        worst = errors.max(axis=0)
        cells = np.flatnonzero(worst > max(worst.max() / 8, allowed / len(grid)))
        middles = (grid[cells] + grid[cells + 1]) / 2
        grid, pdf, cdf = (
            np.insert(old, cells + 1, new, axis=-1)
            for old, new in zip((grid, pdf, cdf), (middles, *curves(middles)), strict=True)
        )
    return grid


@lru_cache(maxsize=4)
def atoms(n: int) -> tuple[Array, Array]:
    """Probits and weights of quantiles that stand for a distribution learnt from ``n`` rows.

    The cells are far narrower than the posterior, centred on round levels, and finer in the tails.
    """
    count = 200 * int(np.ceil(np.sqrt(n) / 20))
    tail = np.append(0.5 / count * 0.6 ** np.arange(16, 0, -1), (np.arange(4) * 0.25 + 0.5) / count)
    edges = np.concatenate([[0], tail, np.arange(1.5, count - 1) / count, 1 - tail[::-1], [1]])
    return ndtri((edges[1:] + edges[:-1]) / 2), np.diff(edges)


def place_atoms(places: int) -> Array:
    """Probits of equally likely quantiles at many places, staggered so that errors cancel."""
    count = max(4096 // places, min(32, 64_000 // places), 2)
    offsets = ((np.arange(places) * (np.sqrt(5) - 1) / 2 % 1).argsort().argsort() + 0.5) / places
    return ndtri((np.arange(count) + offsets[:, None]) / count)
