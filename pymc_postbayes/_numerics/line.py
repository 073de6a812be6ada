"""Kernel sums on the line, in time linear in the number of points.

`summarize` turns sorted, weighted sources into a table, and `field` reads off that table the
sum of their kernels at sorted targets. The kinked kernels are summed exactly, by running sums.
For the smooth ones, a crowded cell of sources is replaced by Chebyshev nodes that have the same
moments, and a crowded cell of targets is interpolated (Fong and Darve 2009), within 1e-10.
Cells exist only where there are points, so that an outlier adds one entry to a table.
"""

import numpy as np

from pymc_postbayes._numerics.elementary import exp, vectorized
from pymc_postbayes._numerics.radial import DISTANCE, GAUSSIAN, LAPLACE, gaussian, imq
from pymc_postbayes._numerics.sorting import rank

_ORDER = 16
_ANGLES = np.pi * (np.arange(_ORDER)[::-1] + 0.5) / _ORDER
_NODES = np.cos(_ANGLES)
# Row k turns a function's values at the nodes into its k-th Chebyshev coefficient.
_TRANSFORM = np.cos(np.outer(np.arange(_ORDER), _ANGLES)) * 2.0 / _ORDER
_TRANSFORM[0] /= 2.0
# The Gaussian kernel is below 1e-15 from this distance on.
REACH = 8.4


@vectorized
def _radius(kind: int) -> float:
    """Half the width of a cell on which the kernel is a polynomial of our order."""
    return 1.0 if kind == GAUSSIAN else 0.5


@vectorized
def _compress(kind: int, points: np.ndarray, weights: np.ndarray) -> np.ndarray:
    radius = _radius(kind)
    nodes, masses = np.empty(points.size), np.empty(points.size)
    moments = np.empty(_ORDER)
    start = size = 0
    while start < points.size:
        centre = points[start] + radius
        stop = max(start + 1, rank(points, centre + radius))
        if stop - start <= _ORDER:
            for i in range(start, stop):
                nodes[size], masses[size] = points[i], weights[i]
                size += 1
        else:
            for k in range(_ORDER):
                moments[k] = 0.0
            for i in range(start, stop):
                u = (points[i] - centre) / radius
                this, following = weights[i], weights[i] * u
                for k in range(_ORDER):
                    moments[k] += this
                    this, following = following, 2.0 * u * following - this
            for j in range(_ORDER):
                mass = 0.0
                for k in range(_ORDER):
                    mass += moments[k] * _TRANSFORM[k, j]
                nodes[size], masses[size] = centre + radius * _NODES[j], mass
                size += 1
        start = stop
    table = np.empty((2, size))
    for i in range(size):
        table[0, i], table[1, i] = nodes[i], masses[i]
    return table


@vectorized
def _running_sums(kind: int, points: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The points; what those at or below each one add there; and those at or above it.

    For the distance kernel two more rows hold the weight on either side.
    """
    size = points.size
    table = np.empty((3 if kind == LAPLACE else 5, size))
    for side in range(2):
        total = mass = 0.0
        previous = points[size - 1 if side else 0]
        for step in range(size):
            i = size - 1 - step if side else step
            gap = abs(points[i] - previous)
            if kind == LAPLACE:
                total = total * exp(-gap) + weights[i]
            else:
                total -= mass * gap
                mass += weights[i]
                table[3 + side, i] = mass
            table[0, i] = previous = points[i]
            table[1 + side, i] = total
    return table


@vectorized
def summarize(kind: int, points: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The table that stands for sorted, weighted points in `field`."""
    if kind in (LAPLACE, DISTANCE):
        return _running_sums(kind, points, weights)
    return _compress(kind, points, weights)


@vectorized
def _smooth_sum(kind: int, nodes: np.ndarray, masses: np.ndarray, at: float) -> tuple[float, float]:
    value = slope = 0.0
    if kind == GAUSSIAN:
        start = rank(nodes, at - REACH - 1e-15 * abs(at))
        for i in range(np.uint64(start), np.uint64(rank(nodes, at + REACH))):
            kernel, factor = gaussian((at - nodes[i]) ** 2)
            value += masses[i] * kernel
            slope += masses[i] * factor * (at - nodes[i])
    else:
        for i in range(nodes.size):
            kernel, factor = imq((at - nodes[i]) ** 2)
            value += masses[i] * kernel
            slope += masses[i] * factor * (at - nodes[i])
    return value, slope


@vectorized
def _smooth_field(
    kind: int, table: np.ndarray, targets: np.ndarray, values: np.ndarray, slopes: np.ndarray
) -> None:
    radius = _radius(kind)
    nodes, masses = table[0], table[1]
    value_series, slope_series = np.empty(_ORDER), np.empty(_ORDER)
    start = 0
    while start < targets.size:
        centre = targets[start] + radius
        stop = max(start + 1, rank(targets, centre + radius))
        if stop - start <= _ORDER:
            for i in range(start, stop):
                values[i], slopes[i] = _smooth_sum(kind, nodes, masses, targets[i])
        else:
            for k in range(_ORDER):
                value_series[k] = slope_series[k] = 0.0
            for j in range(_ORDER):
                value, slope = _smooth_sum(kind, nodes, masses, centre + radius * _NODES[j])
                for k in range(_ORDER):
                    value_series[k] += _TRANSFORM[k, j] * value
                    slope_series[k] += _TRANSFORM[k, j] * slope
            for i in range(np.uint64(start), np.uint64(stop)):
                u = (targets[i] - centre) / radius
                this, following, value, slope = 1.0, u, 0.0, 0.0
                for k in range(_ORDER):
                    value += value_series[k] * this
                    slope += slope_series[k] * this
                    this, following = following, 2.0 * u * following - this
                values[i], slopes[i] = value, slope
        start = stop


@vectorized
def _kinked_field(
    kind: int, table: np.ndarray, targets: np.ndarray, values: np.ndarray, slopes: np.ndarray
) -> None:
    points = table[0]
    size = points.size
    walk = size < 16 * targets.size
    above = 0
    for i in range(targets.size):
        at = targets[i]
        if not walk:
            above = rank(points, at)
        while above < size and points[above] <= at:
            above += 1
        # Sources that coincide with the target add to the value but have no slope.
        below = above - 1
        if below >= 0 and points[below] == at:
            below -= 1
            if below >= 0 and points[below] == at:
                below = rank(points, np.nextafter(at, -np.inf)) - 1
        value = slope = 0.0
        if kind == LAPLACE:
            if above:
                value = table[1, above - 1] * exp(points[above - 1] - at)
            if below >= 0:
                slope = -table[1, below] * exp(points[below] - at)
            if above < size:
                right = table[2, above] * exp(at - points[above])
                value, slope = value + right, slope + right
        else:
            if below >= 0:
                value = table[1, below] - table[3, below] * (at - points[below])
                slope = -table[3, below]
            if above < size:
                value += table[2, above] - table[4, above] * (points[above] - at)
                slope += table[4, above]
        values[i], slopes[i] = value, slope


@vectorized
def field(kind: int, table: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weighted sum of the tabulated sources' kernels at sorted targets, and its slope."""
    values, slopes = np.empty(targets.size), np.empty(targets.size)
    if kind in (LAPLACE, DISTANCE):
        _kinked_field(kind, table, targets, values, slopes)
    else:
        _smooth_field(kind, table, targets, values, slopes)
    return values, slopes
