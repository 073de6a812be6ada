"""The two expectations behind MMD and the energy distance, for a law given as weighted atoms.

``cross`` is E k(x, Y) and ``own`` is E k(Y, Y'). Each ``*_scores`` kernel returns ``cross``,
``own``, then the derivatives of ``cross`` in the nodes and masses, then those of ``own``. All
points are in units of the bandwidth.
"""

import numpy as np

from pymc_postbayes._numerics.elementary import exp, vectorized
from pymc_postbayes._numerics.line import field, summarize
from pymc_postbayes._numerics.radial import dense_field, profile
from pymc_postbayes._numerics.sorting import finite, order, take

Scores = tuple[float, float, np.ndarray, np.ndarray, np.ndarray, np.ndarray]
RowScores = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]

# Up to these many nodes, a Toeplitz product and a full one are quicker than `line.field`.
_MOST_LAGS, _MOST_PAIRED = 256, 64


@vectorized
def line_scores(nodes: np.ndarray, masses: np.ndarray, table: np.ndarray, kind: int) -> Scores:
    """One law on the line against the data that ``table`` summarises."""
    cross_nodes, cross_masses = np.zeros(nodes.size), np.zeros(nodes.size)
    own_nodes, own_masses = np.zeros(nodes.size), np.zeros(nodes.size)
    cross = own = np.nan
    if finite(nodes):
        index = order(nodes)
        points, weights = take(nodes, index), take(masses, index)
        data, data_slopes = field(kind, table, points)
        law, law_slopes = field(kind, summarize(kind, points, weights), points)
        cross = own = 0.0
        for i, j in enumerate(index):
            cross += weights[i] * data[i]
            own += weights[i] * law[i]
            cross_nodes[j], cross_masses[j] = weights[i] * data_slopes[i], data[i]
            own_nodes[j], own_masses[j] = 2.0 * weights[i] * law_slopes[i], 2.0 * law[i]
    return cross, own, cross_nodes, cross_masses, own_nodes, own_masses


@vectorized
def line_field(
    targets: np.ndarray, sources: np.ndarray, weights: np.ndarray, kind: int
) -> tuple[np.ndarray, np.ndarray]:
    """`line.field` for points in any order."""
    values, slopes = np.full(targets.size, np.nan), np.full(targets.size, np.nan)
    if finite(sources) and finite(targets):
        index = order(sources)
        table = summarize(kind, take(sources, index), take(weights, index))
        index = order(targets)
        sorted_values, sorted_slopes = field(kind, table, take(targets, index))
        for i, j in enumerate(index):
            values[j], slopes[j] = sorted_values[i], sorted_slopes[i]
    return values, slopes


@vectorized
def line_cross(values: np.ndarray, nodes: np.ndarray, masses: np.ndarray, kind: int) -> np.ndarray:
    """``cross`` at each of the values, under one law on the line."""
    return line_field(values, nodes, masses, kind)[0]


@vectorized
def shifted_scores(
    nodes: np.ndarray, masses: np.ndarray, residuals: np.ndarray, weights: np.ndarray, kind: int
) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
    """The weighted sum of ``cross`` over residuals that share one law, and its derivatives."""
    d_masses, d_nodes = line_field(nodes, residuals, weights, kind)
    d_residuals = line_field(residuals, nodes, masses, kind)[1]
    total = 0.0
    for j in range(nodes.size):
        total += masses[j] * d_masses[j]
        d_nodes[j] *= masses[j]
    for i in range(residuals.size):
        d_residuals[i] *= weights[i]
    return total, d_nodes, d_masses, d_residuals


@vectorized
def line_own(
    nodes: np.ndarray, masses: np.ndarray, kind: int
) -> tuple[float, np.ndarray, np.ndarray]:
    """``own`` of one law on the line, and its derivatives."""
    own, d_nodes, d_masses, _ = shifted_scores(nodes, masses, nodes, masses, kind)
    return own, 2.0 * d_nodes, 2.0 * d_masses


@vectorized
def _even_step(nodes: np.ndarray, row: int) -> float:
    """The step between a row's nodes, or NaN if they are not evenly spaced."""
    first, size = nodes[row, 0], nodes.shape[1]
    step = (nodes[row, size - 1] - first) / max(size - 1, 1)
    even = True
    for j in range(size):
        even &= abs(nodes[row, j] - first - j * step) <= 1e-10 * abs(step)
    return step if even else np.nan


@vectorized
def line_row_scores(
    nodes: np.ndarray, masses: np.ndarray, values: np.ndarray, kind: int
) -> RowScores:
    """A law on the line for each value. Even spacing needs one kernel value for each lag."""
    rows, size = nodes.shape
    cross, own = np.empty(rows), np.empty(rows)
    cross_nodes, cross_masses = np.empty((rows, size)), np.empty((rows, size))
    own_nodes, own_masses = np.empty((rows, size)), np.empty((rows, size))
    kernels, slopes = np.empty(size), np.empty(size)
    room = _MOST_PAIRED**2
    gaps, pairs, pair_slopes = np.empty(room), np.empty(room), np.empty(room)
    last_step = np.nan
    for row in range(rows):
        for j in range(size):
            kernels[j] = (nodes[row, j] - values[row]) ** 2
        profile(kind, kernels, slopes, size)
        total = 0.0
        for j in range(size):
            total += masses[row, j] * kernels[j]
            cross_nodes[row, j] = masses[row, j] * slopes[j] * (nodes[row, j] - values[row])
            cross_masses[row, j] = kernels[j]
        cross[row] = total

        step = _even_step(nodes, row) if size <= _MOST_LAGS else np.nan
        even = not np.isnan(step)
        if even or size <= _MOST_PAIRED:
            if not abs(step - last_step) <= 1e-13 * abs(step):
                last_step, count = step, 2 * size - 1 if even else size * size
                for j in range(count if even else 0):
                    gaps[j] = (size - 1 - j) * step
                for j in range(0 if even else size):
                    for k in range(np.uint64(size)):
                        gaps[np.uint64(j * size) + k] = nodes[row, j] - nodes[row, k]
                for j in range(count):
                    pairs[j] = gaps[j] ** 2
                profile(kind, pairs, pair_slopes, count)
                for j in range(count):
                    pair_slopes[j] *= gaps[j]
            for j in range(size):
                value = slope = 0.0
                first = np.uint64(size - 1 - j if even else j * size)
                for k in range(np.uint64(size)):
                    value += masses[row, k] * pairs[first + k]
                    slope += masses[row, k] * pair_slopes[first + k]
                kernels[j], slopes[j] = value, slope
        else:
            law, law_slopes = line_field(nodes[row], nodes[row], masses[row], kind)
            for j in range(size):
                kernels[j], slopes[j] = law[j], law_slopes[j]
        total = 0.0
        for j in range(size):
            total += masses[row, j] * kernels[j]
            own_nodes[row, j] = 2.0 * masses[row, j] * slopes[j]
            own_masses[row, j] = 2.0 * kernels[j]
        own[row] = total
    return cross, own, cross_nodes, cross_masses, own_nodes, own_masses


@vectorized
def space_scores(
    nodes: np.ndarray, masses: np.ndarray, values: np.ndarray, weights: np.ndarray, kind: int
) -> Scores:
    """One law in several dimensions against weighted rows."""
    cross_masses, cross_nodes = dense_field(kind, nodes, values, weights, True)
    own_masses, own_nodes = dense_field(kind, nodes, nodes, masses, True)
    cross = own = 0.0
    for j in range(masses.size):
        cross += masses[j] * cross_masses[j]
        own += masses[j] * own_masses[j]
        own_masses[j] *= 2.0
        for column in range(nodes.shape[1]):
            cross_nodes[j, column] *= masses[j]
            own_nodes[j, column] *= 2.0 * masses[j]
    return cross, own, cross_nodes, cross_masses, own_nodes, own_masses


@vectorized
def space_cross(values: np.ndarray, nodes: np.ndarray, masses: np.ndarray, kind: int) -> np.ndarray:
    """``cross`` at each of the rows, under one law in several dimensions."""
    return dense_field(kind, values, nodes, masses, False)[0]


@vectorized
def space_row_scores(
    nodes: np.ndarray, masses: np.ndarray, values: np.ndarray, kind: int
) -> RowScores:
    """A law in several dimensions for each row."""
    cross, own = np.empty(len(values)), np.empty(len(values))
    cross_nodes, cross_masses = np.empty(nodes.shape), np.empty(masses.shape)
    own_nodes, own_masses = np.empty(nodes.shape), np.empty(masses.shape)
    for row in range(len(values)):
        scores = space_scores(nodes[row], masses[row], values[row : row + 1], np.ones(1), kind)
        cross[row], own[row] = scores[0], scores[1]
        for j in range(nodes.shape[1]):
            cross_masses[row, j], own_masses[row, j] = scores[3][j], scores[5][j]
            for column in range(nodes.shape[2]):
                cross_nodes[row, j, column] = scores[2][j, column]
                own_nodes[row, j, column] = scores[4][j, column]
    return cross, own, cross_nodes, cross_masses, own_nodes, own_masses


@vectorized
def gaussian_sum(
    residuals: np.ndarray, heights: np.ndarray, variances: np.ndarray, weights: np.ndarray
) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
    """The weighted sum over residuals r of a mixture of terms ``h exp(-r^2 / 2v)``."""
    d_residuals = np.zeros(residuals.size)
    d_heights, d_variances = np.empty(heights.size), np.empty(heights.size)
    total = 0.0
    for k in range(heights.size):
        precision, height = 1.0 / variances[k], heights[k]
        level = moment = 0.0
        for i in range(residuals.size):
            term = weights[i] * exp(-0.5 * precision * residuals[i] ** 2)
            pull = term * residuals[i]
            level += term
            moment += pull * residuals[i]
            d_residuals[i] -= height * precision * pull
        total += height * level
        d_heights[k], d_variances[k] = level, 0.5 * height * precision**2 * moment
    return total, d_residuals, d_heights, d_variances


@vectorized
def line_means(first: np.ndarray, second: np.ndarray, kind: int) -> tuple[float, float, float]:
    """The kernel's means within the first sorted sample, between the two, and within the second."""
    table = summarize(kind, first, np.full(first.size, 1.0 / first.size))
    within, between = field(kind, table, first)[0].mean(), field(kind, table, second)[0].mean()
    table = summarize(kind, second, np.full(second.size, 1.0 / second.size))
    return within, between, field(kind, table, second)[0].mean()
