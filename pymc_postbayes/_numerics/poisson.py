"""The Gaussian kernel's expectations under a Poisson law, at a fixed cost a row.

Smoothed by the kernel, a Poisson law with mean m has variance m + l^2. Below 400 its values are
read off a table, by cubic Hermite interpolation in sqrt(m + 1/4). From there on an Edgeworth
series is as close, about 1e-7.
"""

from functools import lru_cache

import numpy as np
from scipy.special import gammaln, xlogy

from pymc_postbayes._numerics.elementary import exp, vectorized

_TABULATED = 400.0
_KNOTS_A_UNIT = 24.0
# No count outside these is within reach of a tabulated law.
_LOWEST, _HIGHEST = -160, 576


def poisson_table(values: np.ndarray, bandwidth: float) -> np.ndarray:
    """Values and slopes by count and knot. Two more rows hold the lowest count, and ``own``."""
    lowest = 0 if values.min() >= 0 else _LOWEST
    return _table(lowest, int(np.clip(values.max() // 16 * 16 + 16, 16, _HIGHEST)), bandwidth)


@lru_cache(maxsize=8)
def _table(lowest: int, beyond: int, bandwidth: float) -> np.ndarray:
    top = np.sqrt(max(_TABULATED - bandwidth**2, 0.0) + 0.25) - 0.5
    roots = 0.5 + np.arange(int(top * _KNOTS_A_UNIT) + 2) / _KNOTS_A_UNIT
    means, support = roots**2 - 0.25, np.arange(_HIGHEST)[:, None]
    pmf = np.exp(xlogy(support, means) - means - gammaln(support + 1.0))
    pmf[pmf < 1e-30] = 0.0
    d_pmf = -np.diff(pmf, axis=0, prepend=0.0) * 2.0 * roots / _KNOTS_A_UNIT
    squares = ((np.arange(lowest, _HIGHEST)[:, None] - support.T) / bandwidth) ** 2
    kernel = np.where(squares < 140.0, np.exp(-0.5 * squares), 0.0)
    smooth = kernel @ pmf

    table = np.zeros((beyond - lowest + 2, len(means), 2))
    table[:-2, :, 0] = smooth[: beyond - lowest]
    table[:-2, :, 1] = kernel[: beyond - lowest] @ d_pmf
    table[-2] = lowest
    table[-1, :, 0] = (smooth[-lowest:] * pmf).sum(axis=0)
    table[-1, :, 1] = 2.0 * (smooth[-lowest:] * d_pmf).sum(axis=0)
    return table


@vectorized
def _hermite(t: float, start: float, leave: float, end: float, enter: float) -> tuple[float, float]:
    """The cubic with these values and slopes at 0 and 1, and its slope, at t."""
    cube = leave + enter - 2.0 * (end - start)
    square = end - start - leave - cube
    return start + t * (leave + t * (square + t * cube)), leave + t * (2 * square + 3 * t * cube)


@vectorized
def _edgeworth(gap: float, mean: float, variance: float) -> float:
    """The smoothed law's density at ``gap`` from its mean. Its higher cumulants are ``mean``."""
    unit = 1.0 / np.sqrt(variance)
    z = min(max(gap * unit, -40.0), 40.0)
    k3 = mean * unit**3
    k4, s = k3 * unit, z * z
    series = (
        1.0
        + k3 / 6 * z * (s - 3)
        + k4 / 24 * (3 + s * (s - 6))
        + k4 * unit / 120 * z * (15 + s * (s - 10))
        + k3 * k3 / 72 * (s * (45 + s * (s - 15)) - 15)
        + k3 * k4 / 144 * z * (s * (105 + s * (s - 21)) - 105)
        + k3**3 / 1296 * z * (945 + s * (s * (378 + s * (s - 36)) - 1260))
    )
    return exp(-0.5 * s) * series * unit / np.sqrt(2.0 * np.pi)


@vectorized
def poisson_scores(
    means: np.ndarray, values: np.ndarray, table: np.ndarray, bandwidth: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """``cross`` and ``own`` for each row, and their derivatives in its mean."""
    cross, own = np.empty(means.size), np.empty(means.size)
    d_cross, d_own = np.empty(means.size), np.empty(means.size)
    # The kernel's sum and variance on the integers.
    mass, spread = bandwidth * np.sqrt(2.0 * np.pi), bandwidth**2
    if bandwidth < 1.5:
        mass = spread = 0.0
        for lag in range(-12, 13):
            mass += exp(-0.5 * (lag / bandwidth) ** 2)
            spread += lag**2 * exp(-0.5 * (lag / bandwidth) ** 2)
        spread /= mass

    # Roots are taken in a loop of their own, which vectorises.
    for i in range(means.size):
        root = np.sqrt(means[i] + 0.25)
        own[i], d_own[i] = (root - 0.5) * _KNOTS_A_UNIT, 0.5 * _KNOTS_A_UNIT / root
    last, lowest = np.uint64(table.shape[0] - 1), table[-2, 0, 0]
    for i in range(means.size):
        mean = means[i]
        if not mean >= 0.0:
            cross[i] = own[i] = d_cross[i] = d_own[i] = np.nan
        elif mean < _TABULATED - bandwidth**2:
            k = np.uint64(np.int64(own[i]))
            j, t, chain = k + np.uint64(1), own[i] - k, d_own[i]
            value, slope = _hermite(
                t, table[last, k, 0], table[last, k, 1], table[last, j, 0], table[last, j, 1]
            )
            own[i], d_own[i] = value, slope * chain
            value = slope = 0.0
            if 0.0 <= values[i] - lowest < table.shape[0] - 2:
                row = np.uint64(np.int64(values[i] - lowest))
                value, slope = _hermite(
                    t, table[row, k, 0], table[row, k, 1], table[row, j, 0], table[row, j, 1]
                )
            cross[i], d_cross[i] = value, slope * chain
        else:
            cross[i] = mass * _edgeworth(values[i] - mean, mean, mean + spread)
            d_cross[i] = mass * _edgeworth(values[i] - 1 - mean, mean, mean + spread) - cross[i]
            precision = 1.0 / (2.0 * mean + spread)
            height = mass * np.sqrt(precision / (2.0 * np.pi))
            own[i] = height * (1.0 + 0.25 * mean * precision**2)
            d_own[i] = height * precision * (precision * (0.25 - 1.25 * mean * precision) - 1.0)
    return cross, own, d_cross, d_own
