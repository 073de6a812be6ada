"""Radial kernels, and their dense sums in any dimension.

A kernel is named by an integer, so that one compiled function serves them all. Points come
already divided by the bandwidth. The energy distance is the MMD of ``DISTANCE``, k = -|x - y|.
"""

import numpy as np

from pymc_postbayes._numerics.elementary import exp, vectorized

GAUSSIAN, LAPLACE, IMQ, DISTANCE = range(4)

_BLOCK = 256
# Squared distances are held here, so that one wild point gives zero and not NaN.
FARTHEST = 1e300


@vectorized
def gaussian(square: float) -> tuple[float, float]:
    """The kernel at a squared distance, and g such that its gradient in x is g (x - y)."""
    value = exp(-0.5 * square)
    return value, -value


@vectorized
def imq(square: float) -> tuple[float, float]:
    """As `gaussian`, for the inverse multiquadric kernel."""
    value = 1.0 / np.sqrt(1.0 + square)
    return value, -value * value * value


@vectorized
def profile(kind: int, squares: np.ndarray, slopes: np.ndarray, count: int) -> None:
    """Turn the first squared distances into kernel values, and fill in the slopes g."""
    if kind == GAUSSIAN:
        for i in range(count):
            squares[i], slopes[i] = gaussian(squares[i])
    elif kind == IMQ:
        for i in range(count):
            squares[i], slopes[i] = imq(squares[i])
    elif kind == LAPLACE:
        for i in range(count):
            distance = np.sqrt(squares[i])
            value = exp(-distance)
            squares[i], slopes[i] = value, -value / distance if distance > 0.0 else 0.0
    else:
        for i in range(count):
            distance = np.sqrt(squares[i] if not squares[i] > FARTHEST else FARTHEST)
            squares[i], slopes[i] = -distance, -1.0 / distance if distance > 0.0 else 0.0


@vectorized
def load_block(points: np.ndarray, start: int, block: np.ndarray) -> int:
    """Copy the next rows of ``points`` into the columns of ``block``, and say how many."""
    count = min(block.shape[1], points.shape[0] - start)
    for i in range(count):
        for column in range(points.shape[1]):
            block[column, i] = points[start + i, column]
    return count


@vectorized
def square_distances(
    points: np.ndarray, row: int, block: np.ndarray, squares: np.ndarray, count: int
) -> None:
    """The squared distances from one row of ``points`` to the first columns of ``block``."""
    for i in range(count):
        squares[i] = 0.0
    for column in range(points.shape[1]):
        centre = points[row, column]
        for i in range(count):
            squares[i] += (centre - block[column, i]) ** 2


@vectorized
def dense_field(
    kind: int, targets: np.ndarray, sources: np.ndarray, weights: np.ndarray, gradient: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The weighted sum of kernels centred on the sources at each target, and its gradient."""
    size, width = targets.shape
    values, gradients = np.zeros(size), np.zeros((size, width))
    block = np.empty((width, _BLOCK))
    kernels, slopes = np.empty(_BLOCK), np.empty(_BLOCK)
    for start in range(0, sources.shape[0], _BLOCK):
        count = load_block(sources, start, block)
        masses = weights[start : start + count]
        for row in range(size):
            square_distances(targets, row, block, kernels, count)
            profile(kind, kernels, slopes, count)
            total = 0.0
            for i in range(count):
                total += masses[i] * kernels[i]
                slopes[i] *= masses[i]
            values[row] += total
            for column in range(width if gradient else 0):
                centre, total = targets[row, column], 0.0
                for i in range(count):
                    total += slopes[i] * (centre - block[column, i])
                gradients[row, column] += total
    return values, gradients


def dense_mean(kind: int, first: np.ndarray, second: np.ndarray | None = None) -> float:
    """The kernel's mean over all pairs from two samples, or from one with itself."""
    if second is not None:
        total = dense_field(kind, first, second, np.ones(len(second)), False)[0].sum()
        return total / (len(first) * len(second))
    total = 0.0
    for start in range(0, len(first), _BLOCK):
        weights = np.full(len(first) - start, 2.0)
        weights[:_BLOCK] = 1.0
        rows = first[start : start + _BLOCK]
        total += dense_field(kind, rows, first[start:], weights, False)[0].sum()
    return total / len(first) ** 2


def evaluate(kind: int, distances: np.ndarray) -> np.ndarray:
    """The kernel at an array of distances."""
    squares = np.square(distances, dtype=float).ravel()
    profile(kind, squares, np.empty_like(squares), squares.size)
    return squares.reshape(np.shape(distances))


def gaussian_mixture(kind: int) -> tuple[np.ndarray, np.ndarray]:
    """Heights h and variances v such that the kernel is the sum of ``h exp(-d^2 / 2v)``.

    This is the trapezoid rule in log v, good to about 1e-5. For the distance kernel the terms
    are ``h (exp(-d^2 / 2v) - 1)``.
    """
    if kind == GAUSSIAN:
        return np.ones(1), np.ones(1)
    step = 0.75
    variances = np.exp(np.arange(-18.0, 30.0 if kind == DISTANCE else 4.0, step))
    heights = step * np.sqrt(variances / (2 * np.pi))
    if kind != DISTANCE:
        heights *= np.exp(-0.5 * variances)
    heights[0] /= -np.expm1(-0.5 * step)  # it stands for all the terms before it
    return heights, 1.0 / variances if kind == IMQ else variances
