"""Robust spreads of weighted data. A weight of two is exactly a repeated row."""

import numba
import numpy as np
from scipy.spatial.distance import pdist

from pymc_postbayes._numerics.sorting import merge_rows

# In several dimensions the median distance is taken among this many rows at most.
_MOST_ROWS = 1024


@numba.njit(cache=True, nogil=True)
def _pairs_within(
    points: np.ndarray, weights: np.ndarray, limit: float
) -> tuple[float, float, float]:
    """The weight of the pairs no farther apart than ``limit``, and the distances next to it."""
    total = window = 0.0
    below, above = 0.0, np.inf
    first = 0
    for i in range(points.size):
        while points[i] - points[first] > limit:
            window -= weights[first]
            first += 1
        total += weights[i] * window
        window += weights[i]
        below = max(below, points[i] - points[first])
        if first:
            above = min(above, points[i] - points[first - 1])
    return total, below, above


def _median_on_line(points: np.ndarray, weights: np.ndarray) -> float:
    """The exact median distance among sorted, distinct points, by a guarded secant search."""
    if points.size < 2:
        return 0.0
    half = 0.5 * float(weights[1:] @ np.cumsum(weights[:-1]))
    low, high = float(np.diff(points).min()), float(points[-1] - points[0])
    last, last_excess = 0.0, -half
    guess = 0.7 * float(points[3 * points.size // 4] - points[points.size // 4])
    step = 0
    while low < high:
        step += 1
        if not low <= guess < high or step % 8 == 0:
            guess = np.sqrt(low) * np.sqrt(high)
            guess = guess if low <= guess < high else low
        total, below, above = _pairs_within(points, weights, guess)
        excess = total - half
        if abs(excess) <= 1e-14 * half:
            return 0.5 * (below + above)
        low, high = (low, below) if excess > 0 else (above, high)
        slope = (excess - last_excess) / (guess - last)
        last, last_excess = guess, excess
        guess = guess - excess / slope if slope > 0 else np.nan
    return low


def median_distance(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The median non-zero distance between rows, in each column's units.

    Several columns are first scaled by their own median distances. The result has the shape of
    one row, and is zero for a column that is constant.
    """
    rows, weights, _ = merge_rows(values[weights > 0], weights[weights > 0])
    if rows[0].size == 1:
        return np.full(rows.shape[1:], _median_on_line(rows.ravel(), weights))

    scales = np.empty(rows.shape[1])
    few, counts = _thin(rows, weights)
    for column in range(len(scales)):
        scales[column] = median_distance(few[:, column], counts) or median_distance(
            rows[:, column], weights
        )
    if len(few) < 2 or not scales.all():
        return scales
    distances = pdist(few / scales)
    pairs = np.outer(counts, counts)[~np.tri(len(few), dtype=bool)]
    return scales * np.quantile(distances, 0.5, weights=pairs, method="inverted_cdf")


def _thin(rows: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A systematic sample of sorted rows, if there are too many for all pairs."""
    if len(rows) <= _MOST_ROWS:
        return rows, weights
    cumulative = np.cumsum(weights)
    places = (np.arange(_MOST_ROWS) + 0.5) / _MOST_ROWS * cumulative[-1]
    chosen, counts = np.unique(np.searchsorted(cumulative, places), return_counts=True)
    return rows[chosen], counts.astype(float)
