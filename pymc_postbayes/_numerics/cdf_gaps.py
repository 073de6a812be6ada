"""The Kolmogorov-Smirnov and Cramér-von Mises distances.

The data are distinct, ascending values with ``shares`` that sum to one. ``before`` and ``at``
are the model's CDF just below each value and at it. ``supremum`` chooses KS over CvM.
"""

import numpy as np

from pymc_postbayes._numerics.elementary import vectorized
from pymc_postbayes._numerics.histogram import from_bins, to_bins
from pymc_postbayes._numerics.sorting import finite


@vectorized
def _largest_gap(before: np.ndarray, at: np.ndarray, shares: np.ndarray) -> tuple[float, int, int]:
    """The signed gap, its value's place, and 1 if it lies at the value, 0 if just below."""
    largest, place, side, level = 0.0, 0, 0, 0.0
    for i in range(shares.size):
        if not abs(before[i] - level) <= abs(largest):
            largest, place, side = before[i] - level, i, 0
        level += shares[i]
        if not abs(at[i] - level) <= abs(largest):
            largest, place, side = at[i] - level, i, 1
    return largest, place, side


@vectorized
def gap(
    before: np.ndarray, at: np.ndarray, shares: np.ndarray, supremum: bool
) -> tuple[float, np.ndarray, np.ndarray]:
    """The distance, and its derivatives in the model's CDF."""
    d_before, d_at = np.zeros(shares.size), np.zeros(shares.size)
    if supremum:
        largest, place, side = _largest_gap(before, at, shares)
        (d_at if side else d_before)[place] = np.sign(largest)
        return abs(largest), d_before, d_at
    total = level = 0.0
    for i in range(shares.size):
        difference = 0.5 * (before[i] + at[i] - shares[i]) - level
        level += shares[i]
        total += shares[i] * difference**2
        d_before[i] = d_at[i] = shares[i] * difference
    return total, d_before, d_at


@vectorized
def gap_rows(shares: np.ndarray, before: np.ndarray, at: np.ndarray, supremum: bool) -> np.ndarray:
    """The distance's derivatives in the shares."""
    rows = np.zeros(shares.size)
    if supremum:
        largest, place, side = _largest_gap(before, at, shares)
        for i in range(place + side):
            rows[i] = -np.sign(largest)
        return rows
    level, above = 1.0, 0.0
    for i in range(shares.size - 1, -1, -1):
        level -= shares[i]
        difference = 0.5 * (before[i] + at[i] - shares[i]) - level
        rows[i] = difference**2 - shares[i] * difference - 2.0 * above
        above += shares[i] * difference
    return rows


@vectorized
def _locate(
    values: np.ndarray, lower: np.ndarray, upper: np.ndarray, masses: np.ndarray, closed: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A histogram's CDF at ascending values, with the bin of each and the part of it passed."""
    cdf, parts = np.empty(values.size), np.zeros(values.size)
    bins = np.empty(values.size, np.int64)
    j, level = 0, 0.0
    for i, value in enumerate(values):
        while j < masses.size and upper[j] <= value and (closed or lower[j] < value):
            level += masses[j]
            j += 1
        cdf[i], bins[i] = level, j
        if j < masses.size and lower[j] < value:
            parts[i] = (value - lower[j]) / (upper[j] - lower[j])
            cdf[i] += parts[i] * masses[j]
    return cdf, bins, parts


@vectorized
def atom_gap(
    nodes: np.ndarray,
    masses: np.ndarray,
    values: np.ndarray,
    shares: np.ndarray,
    spread: bool,
    supremum: bool,
) -> tuple[float, np.ndarray, np.ndarray]:
    """The distance from atoms, and its derivatives in their nodes and masses."""
    if not finite(nodes):
        return np.nan, np.zeros(nodes.size), np.zeros(nodes.size)
    index, lower, upper, masses = to_bins(nodes, masses, spread)
    before = _locate(values, lower, upper, masses, False)
    at = _locate(values, lower, upper, masses, True)
    total, d_before, d_at = gap(before[0], at[0], shares, supremum)
    d_lower, d_upper, d_ends = np.zeros(nodes.size), np.zeros(nodes.size), np.zeros(nodes.size)
    for (_, bins, parts), d_cdf in ((before, d_before), (at, d_at)):
        for i, j in enumerate(bins):
            if j:
                d_ends[j - 1] += d_cdf[i] * (1.0 - parts[i])
            if parts[i] > 0.0:
                d_ends[j] += d_cdf[i] * parts[i]
                pull = d_cdf[i] * masses[j] / (upper[j] - lower[j])
                d_lower[j] -= pull * (1.0 - parts[i])
                d_upper[j] -= pull * parts[i]
    d_nodes, d_masses = from_bins(index, d_lower, d_upper, d_ends, spread)
    return total, d_nodes, d_masses


@vectorized
def atom_cdf(
    values: np.ndarray, nodes: np.ndarray, masses: np.ndarray, spread: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The atoms' CDF just below the values, and at them."""
    if not finite(nodes):
        return np.full(values.size, np.nan), np.full(values.size, np.nan)
    _, lower, upper, masses = to_bins(nodes, masses, spread)
    return (
        _locate(values, lower, upper, masses, False)[0],
        _locate(values, lower, upper, masses, True)[0],
    )


@vectorized
def sample_gap(first: np.ndarray, second: np.ndarray, supremum: bool) -> float:
    """The distance between two sorted samples, of which the first is the data."""
    values, shares = np.empty(first.size), np.zeros(first.size)
    size = 0
    for value in first:
        if size == 0 or value != values[size - 1]:
            values[size] = value
            size += 1
        shares[size - 1] += 1.0 / first.size
    masses = np.full(second.size, 1.0 / second.size)
    before = _locate(values[:size], second, second, masses, False)[0]
    at = _locate(values[:size], second, second, masses, True)[0]
    return gap(before, at, shares[:size], supremum)[0]
