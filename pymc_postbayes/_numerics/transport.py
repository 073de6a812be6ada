"""The integral of |Q(u) - Q_n(u)|^p between a histogram and weighted data, slice by slice.

The data are ascending ``values`` with their CDF, ``levels``, whose last entry is exactly one.
"""

import numpy as np

from pymc_postbayes._numerics.elementary import vectorized
from pymc_postbayes._numerics.histogram import from_bins, to_bins
from pymc_postbayes._numerics.sorting import finite

_GAUSS = 0.5 / np.sqrt(3.0)


@vectorized
def _cost(gap: float, p: float) -> tuple[float, float]:
    """|gap|^p and its slope."""
    if p == 1.0:
        return abs(gap), np.sign(gap)
    if p == 2.0:
        return gap * gap, 2.0 * gap
    power = abs(gap) ** (p - 1.0)
    return power * abs(gap), p * power * np.sign(gap)


@vectorized
def _piece(gap: float, width: float, start: float, stop: float, p: float) -> tuple[float, ...]:
    """The integrals over t of the cost of ``gap + width t``, of its slope, and of t times that.

    Two Gauss points on either side of the corner are exact for p = 1, 2 and 3.
    """
    corner = min(max(-gap / width, start), stop) if width > 0.0 else start
    total = slope = moment = 0.0
    for low, high in ((start, corner), (corner, stop)):
        if high > low:
            for offset in (0.5 - _GAUSS, 0.5 + _GAUSS):
                t = low + offset * (high - low)
                cost, pull = _cost(gap + width * t, p)
                total += 0.5 * (high - low) * cost
                slope += 0.5 * (high - low) * pull
                moment += 0.5 * (high - low) * pull * t
    return total, slope, moment


@vectorized
def _slice(
    nodes: np.ndarray,
    masses: np.ndarray,
    values: np.ndarray,
    levels: np.ndarray,
    p: float,
    spread: bool,
) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
    """The cost, its derivatives in the nodes and masses, and Q at the data's levels."""
    index, lower, upper, masses = to_bins(nodes, masses, spread)
    d_lower, d_upper, d_ends = np.empty(nodes.size), np.empty(nodes.size), np.zeros(nodes.size)
    quantiles = np.full(values.size, upper[-1])
    total = level = 0.0
    k = 0
    for j in range(nodes.size):
        width = upper[j] - lower[j]
        start = cost = slope = moment = 0.0
        while True:
            inside = levels[k] < min(level + masses[j], 1.0)
            stop = max((levels[k] - level) / masses[j], start) if inside else 1.0
            piece = _piece(lower[j] - values[k], width, start, stop, p)
            cost, slope, moment = cost + piece[0], slope + piece[1], moment + piece[2]
            if not inside:
                break
            quantiles[k], start = lower[j] + width * stop, stop
            k += 1
        total += masses[j] * cost
        level += masses[j]
        d_lower[j], d_upper[j] = masses[j] * (slope - moment), masses[j] * moment
        if j:
            d_ends[j - 1] -= width * (slope - moment)
        if j < nodes.size - 1:
            jump = _cost(upper[j] - values[k], p)[0] - _cost(lower[j + 1] - values[k], p)[0]
            d_ends[j] += jump - width * moment
    d_nodes, d_masses = from_bins(index, d_lower, d_upper, d_ends, spread)
    return total, d_nodes, d_masses, quantiles


@vectorized
def transport(
    nodes: np.ndarray,
    masses: np.ndarray,
    values: np.ndarray,
    levels: np.ndarray,
    p: float,
    spread: bool,
) -> tuple[float, np.ndarray, np.ndarray]:
    """The mean cost over slices, the first axis, and its derivatives in the nodes and masses.

    Those in the masses hold up to a constant, which normalising the masses removes.
    """
    total, d_nodes, d_masses = 0.0, np.zeros(nodes.shape), np.zeros(masses.size)
    for s in range(len(nodes)):
        if not (finite(nodes[s]) and finite(masses)):
            return np.nan, d_nodes, d_masses
        cost, by_node, by_mass, _ = _slice(nodes[s], masses, values[s], levels[s], p, spread)
        total += cost / len(nodes)
        for j in range(masses.size):
            d_nodes[s, j] = by_node[j] / len(nodes)
            d_masses[j] += by_mass[j] / len(nodes)
    return total, d_nodes, d_masses


@vectorized
def transport_rows(
    owners: np.ndarray,
    nodes: np.ndarray,
    masses: np.ndarray,
    values: np.ndarray,
    levels: np.ndarray,
    p: float,
    spread: bool,
) -> np.ndarray:
    """The cost's derivative in each row's share: its Kantorovich potential.

    ``owners[k, s]`` is the row that comes k-th in slice s.
    """
    size = len(owners)
    rows = np.zeros(size)
    for s in range(len(nodes)):
        if not (finite(nodes[s]) and finite(masses)):
            return np.full(size, np.nan)
        quantiles = _slice(nodes[s], masses, values[s], levels[s], p, spread)[3]
        # Sums run outwards from the middle, so that an outlier costs the others no digits.
        for step in (-1, 1):
            potential = 0.0
            for k in range(size // 2 + step, size if step > 0 else -1, step):
                meeting = quantiles[min(k, k - step)]
                potential += _cost(meeting - values[s, k], p)[0]
                potential -= _cost(meeting - values[s, k - step], p)[0]
                rows[owners[k, s]] += potential / len(nodes)
    return rows


@vectorized
def sample_transport(first: np.ndarray, second: np.ndarray, p: float) -> float:
    """The mean cost over slices between two sorted samples, matched in whole-number shares."""
    n, m = first.shape[1], second.shape[1]
    total = 0.0
    for s in range(len(first)):
        i = j = level = 0
        while i < n:
            reached = min((i + 1) * m, (j + 1) * n)
            total += (reached - level) * _cost(first[s, i] - second[s, j], p)[0]
            i, j, level = i + ((i + 1) * m == reached), j + ((j + 1) * n == reached), reached
    return total / len(first) / n / m
