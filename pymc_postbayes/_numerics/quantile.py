"""The quantile recursion of Fong and Yiu (2024), for coefficients of shape (columns, levels).

Step i adds ``rate(u) * (u - H(u, V)) / (i + 1)`` along a direction that its covariates give,
where H is the Gaussian copula's conditional CDF with ``1 - rho**2 = bandwidth / sqrt(i)``.
"""

import math
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri, polygamma

from pymc_postbayes._numerics import normal
from pymc_postbayes._numerics.copula import Array
from pymc_postbayes._numerics.elementary import vectorized

LEVELS = np.arange(1, 200) / 200
PROBITS = ndtri(LEVELS)
_BINS = 800


@vectorized
def fit(beta: Array, design: Array, values: Array, rate: float, bandwidth: float) -> float:
    """Update ``beta`` on the rows in turn, and return their summed one-step log density."""
    curve, change, score = np.empty(len(LEVELS)), np.empty(len(LEVELS)), 0.0
    for i, value in enumerate(values):
        curve[:] = 0
        for k in range(len(beta)):
            for j in range(len(curve)):
                curve[j] += design[i, k] * beta[k, j]
        _sort(curve)
        count = np.searchsorted(curve, value, side="right")
        level = min(max(count / len(curve), 1e-6), 1 - 1e-6)
        # The rise up to each level gives the quantile density there; between levels it is linear.
        position = min(max(level * 200 - 1, 1.0), len(curve) - 1.000001)
        j, part = int(position), position % 1
        rise = (1 - part) * (curve[j] - curve[j - 1]) + part * (curve[j + 1] - curve[j])
        score -= math.log(max(rise, 1e-300) * 200)
        variance = bandwidth / math.sqrt(i + 1)
        centre, sigma = math.sqrt(1 - variance) * normal.probit(level, 1 - level), variance**0.5
        for j in range(len(change)):
            change[j] = LEVELS[j] - normal.tails((PROBITS[j] - centre) / sigma)[0]
        for k in range(len(beta)):
            step = rate / (i + 2) * design[i, k]
            for j in range(len(change)):
                beta[k, j] += step * change[j]
        if len(beta) == 1:
            _sort(beta[0])
    return score


@normal.inlined
def _sort(curve: Array) -> None:
    """Insertion sort, which is linear on a curve that is nearly in order."""
    for j in range(1, len(curve)):
        value, k = curve[j], j
        while k > 0 and curve[k - 1] > value:
            curve[k] = curve[k - 1]
            k -= 1
        curve[k] = value


@lru_cache(maxsize=48)
def increments(bandwidth: float, step: float) -> NDArray[np.float32]:
    """``u - H(u, V)`` at a step, with a row for each of many equally likely V."""
    variance = bandwidth / math.sqrt(step)
    centres = math.sqrt(1 - variance) * ndtri((np.arange(_BINS) + 0.5) / _BINS)
    chances = ndtr((PROBITS - centres[:, None]) / math.sqrt(variance))
    return (chances.mean(axis=0) - chances).astype(np.float32)


@vectorized
def walk(
    shifts: NDArray[np.float32],
    table: NDArray[np.float32],
    n: int,
    done: int,
    upto: int,
    uniforms: Array,
    rows: NDArray[np.int64],
    design: Array,
    directions: Array,
    moved: Array,
) -> None:
    """Add the steps after ``done``, up to ``upto``, to ``shifts`` (draws, columns, levels).

    The rate is one. ``uniforms``, ``rows`` and ``moved`` begin after the ``n`` observed rows;
    ``moved``, unless it is empty, receives how far each step's own quantile had shifted.
    """
    for draw in range(len(shifts)):
        now = shifts[draw]
        for i in range(done - n, upto - n):
            row, uniform = rows[draw, i], uniforms[draw, i]
            level = min(max(int(uniform * 200 - 0.5), 0), len(LEVELS) - 1)
            chosen = np.uint64(uniform * _BINS)
            for k in range(len(now)):
                if moved.size:
                    moved[draw, i] += design[row, k] * now[k, level]
                step = np.float32(directions[row, k] / (n + i + 2))
                for j in range(table.shape[1]):
                    now[k, j] += step * table[chosen, j]


@lru_cache(maxsize=8)
def remainder(bandwidth: float, done: int, last: float) -> NDArray[np.float32]:
    """A root R of the covariance R'R of the steps after ``done``, up to ``last``."""
    before, after = polygamma(1, [done + 2, last + 2])
    steps = 1 / (before + (after - before) * (np.arange(4) + 0.5) / 4)  # equal shares of it
    rows = np.concatenate([increments(bandwidth, step) for step in steps]).astype(float)
    variances, axes = np.linalg.eigh(rows.T @ rows * ((before - after) / len(rows)))
    kept = variances > 1e-7 * variances[-1]
    return np.ascontiguousarray((axes[:, kept] * np.sqrt(variances[kept])).T, np.float32)
