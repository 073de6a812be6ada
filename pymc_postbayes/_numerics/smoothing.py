"""Gaussian smoothing of weighted atoms, on the log scale, so that a far point stays finite.

Points are rows, in units of the bandwidth, and the kernel is exp(-d^2 / 2) with no constant.
The smoothed law p enters a loss as ``sum(c * log(p))`` or ``sum(c * p**power)`` over targets.
"""

import numpy as np

from pymc_postbayes._numerics.elementary import exp, vectorized
from pymc_postbayes._numerics.embedding import line_field
from pymc_postbayes._numerics.radial import FARTHEST, GAUSSIAN, load_block, square_distances
from pymc_postbayes._numerics.sorting import finite, order, rank, take

# `line_field` has an absolute error, so that sums below this are redone term by term.
_FAINT = 1e-5


@vectorized
def _term(log_density: float, coefficient: float, power: float) -> tuple[float, float]:
    """A target's term, and its derivative in the log-density. A power of zero means the log."""
    if coefficient == 0.0:
        return 0.0, 0.0
    if power == 0.0:
        return coefficient * log_density, coefficient
    value = coefficient * exp(power * log_density)
    return value, power * value


@vectorized
def _window(ascending: np.ndarray, at: float) -> tuple[int, int]:
    """The sorted nodes whose kernels at a point are within exp(-40) of the largest."""
    above = rank(ascending, at)
    start, stop = max(above - 1, 0), min(above + 1, ascending.size)
    nearest = min(abs(at - ascending[start]), abs(at - ascending[stop - 1]))
    reach = np.hypot(nearest, 9.0)
    return min(rank(ascending, at - reach), start), max(rank(ascending, at + reach), stop)


@vectorized
def _smooth(
    nodes: np.ndarray,
    masses: np.ndarray,
    targets: np.ndarray,
    coefficients: np.ndarray,
    power: float,
    gradient: bool,
) -> tuple[float, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The sum, its derivatives in the nodes, masses and targets, and each target's log p."""
    size, width = nodes.shape
    total, logs = 0.0, np.full(len(targets), np.nan)
    d_nodes, d_masses, d_targets = np.zeros(nodes.shape), np.zeros(size), np.zeros(targets.shape)
    if not (finite(nodes.ravel()) and finite(targets.ravel())):
        return np.nan, d_nodes, d_masses, d_targets, logs

    index = order(nodes.ravel()) if width == 1 else np.arange(size)
    weights, block = take(masses, index), np.empty((width, size))
    load_block(take(nodes.ravel(), index).reshape(size, 1) if width == 1 else nodes, 0, block)
    by_node, by_mass = np.zeros((width, size)), np.zeros(size)
    if width == 1:
        density, slopes = line_field(targets.ravel(), block[0], weights, GAUSSIAN)
        pulls = np.zeros(len(targets))
        for i in range(len(targets)):
            if density[i] > _FAINT:
                logs[i] = np.log(density[i])
                value, pull = _term(logs[i], coefficients[i], power)
                total, pulls[i] = total + value, pull / density[i]
                d_targets[i, 0] = pulls[i] * slopes[i]
        if gradient:
            by_mass, slopes = line_field(block[0], targets.ravel(), pulls, GAUSSIAN)
            by_node = slopes.reshape(1, size)

    kernels = np.empty(size)
    for i in range(len(targets)):
        if not np.isnan(logs[i]):
            continue
        start, stop = _window(block[0], targets[i, 0]) if width == 1 else (0, size)
        near = block[0, start:stop].reshape(1, -1) if width == 1 else block
        count, near_weights, near_mass = stop - start, weights[start:stop], by_mass[start:stop]
        square_distances(targets, i, near, kernels, count)
        least, density_here = FARTHEST, 1e-300
        for j in range(count):
            least = min(least, kernels[j])
        for j in range(count):
            kernels[j] = exp(0.5 * (least - kernels[j]))
            density_here += near_weights[j] * kernels[j]
        logs[i] = np.log(density_here) - 0.5 * least
        value, pull = _term(logs[i], coefficients[i], power)
        total += value
        for j in range(count if gradient else 0):
            kernels[j] *= pull / density_here
            near_mass[j] += kernels[j]
        for column in range(width if gradient else 0):
            near_node, centre, back = by_node[column, start:stop], targets[i, column], 0.0
            for j in range(count):
                push = kernels[j] * (centre - near[column, j])
                near_node[j] += push
                back += near_weights[j] * push
            d_targets[i, column] = -back

    for j in range(size):
        d_masses[index[j]] = by_mass[j]
        for column in range(width):
            d_nodes[index[j], column] = weights[j] * by_node[column, j]
    return total, d_nodes, d_masses, d_targets, logs


@vectorized
def smoothed_sum(
    nodes: np.ndarray,
    masses: np.ndarray,
    targets: np.ndarray,
    coefficients: np.ndarray,
    power: float,
) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
    """The sum over targets, and its derivatives in the nodes, masses and targets."""
    return _smooth(nodes, masses, targets, coefficients, power, np.bool_(True))[:4]


@vectorized
def smoothed_logs(targets: np.ndarray, nodes: np.ndarray, masses: np.ndarray) -> np.ndarray:
    """The log of the smoothed law at each target."""
    return _smooth(nodes, masses, targets, np.zeros(len(targets)), 0.0, np.bool_(False))[4]
