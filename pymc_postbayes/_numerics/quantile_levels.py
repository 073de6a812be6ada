"""Smoothed sample quantiles, with the quantile density that sets each level's rate."""

import numpy as np
from scipy import stats
from scipy.special import ndtr, ndtri

from pymc_postbayes._numerics.copula import Array
from pymc_postbayes._numerics.margin import Start, robust_sd
from pymc_postbayes._numerics.quantile import LEVELS, PROBITS

_BELL = stats.norm.pdf(PROBITS)
_SPREAD = np.sqrt(LEVELS * (1 - LEVELS))


def _windows(n: int, power: float) -> Array:
    """Bandwidths on the probit scale, which widen in the tails as the data thin out."""
    return np.hypot(n**power, _SPREAD / np.sqrt(n) / _BELL)


def smooth_quantiles(values: Array) -> tuple[Array, Array]:
    """Quantiles and their slopes by level, from local lines through the Normal quantile plot."""
    n = len(values)
    starts = np.unique(np.linspace(0, n, 4000, endpoint=False).astype(int))
    sizes = np.diff(starts, append=n)
    ordered = np.add.reduceat(np.sort(values), starts) / sizes
    scores = np.add.reduceat(ndtri((np.arange(n) + 0.625) / (n + 0.25)), starts) / sizes

    def local_line(windows: Array) -> tuple[Array, Array]:
        weights = sizes * np.exp(-0.5 * ((scores - PROBITS[:, None]) / windows[:, None]) ** 2)
        weights /= weights.sum(axis=1, keepdims=True)
        centres = weights @ scores
        offsets = scores - centres[:, None]
        slopes = (weights * offsets) @ ordered / (weights * offsets**2).sum(axis=1)
        return weights @ ordered + slopes * (PROBITS - centres), slopes

    quantiles, _ = local_line(_windows(n, -1 / 3))
    _, slopes = local_line(0.8 * _windows(n, -1 / 5))

    # Smoothing across a gap must not carry a level far from what its own neighbours say.
    def nearby(errors: float) -> Array:
        probits = ndtri((LEVELS + errors * _SPREAD / np.sqrt(n)).clip(0, 1))
        return np.interp(probits, scores, ordered, left=-np.inf, right=np.inf)

    low, high = np.minimum(nearby(-0.75), ordered[-1]), np.maximum(nearby(0.75), ordered[0])
    steepest = (nearby(3) - nearby(-3)) / (3 * _SPREAD / np.sqrt(n))
    # With few rows beyond a level its slope is itself unsure, as an sd is for Student's t.
    doubt = 1 + 0.8 / (1 + n * np.minimum(LEVELS, 1 - LEVELS))
    return np.sort(quantiles.clip(low, high)), doubt * np.minimum(slopes / _BELL, steepest)


def regression_quantiles(design: Array, values: Array) -> tuple[Array, Array, Array]:
    """Linear quantiles at every level, their rates, and the matrix that turns rows to directions.

    A location-scale fit gives the start and the curvature J(u) = inverse(matrix) / rate(u). The
    kernel-smoothed pinball loss (Fernandes, Guerre and Horta 2021) then frees each level.
    """
    n, columns = design.shape
    location = _median_line(design, values)
    residuals = values - design @ location
    if np.median(np.abs(residuals)) <= 1e-9 * robust_sd(values):
        raise ValueError(
            "Most values of 'observed' lie exactly on one line in the covariates, so they have no "
            "quantile density. Model the rows that are off the line."
        )
    stretch = _median_line(design, np.abs(residuals))
    scales = np.maximum(design @ stretch, 0.25 * np.median(np.abs(residuals)))
    quantiles, rates = _residual_quantiles(residuals / scales * np.sqrt(n / (n - columns)))
    beta = location[:, None] + stretch[:, None] * quantiles
    curvature = design.T @ (design / scales[:, None]) / n

    # Levels with few rows beyond them keep the correction of the last level that has enough.
    reach = min(PROBITS[-1], -ndtri(min(0.25, 3 * columns / n)))
    knots = np.unique(np.searchsorted(PROBITS, np.linspace(-reach, reach, 21) - 1e-9))
    corrections = np.zeros((columns, len(knots)))
    for correction, j in zip(corrections.T, knots, strict=True):
        window = _windows(n, -1 / 3)[j]
        widths = scales * rates[j] * _BELL[j] * window
        # Smoothing spreads the quantiles out, as it would a Normal's: aim at a nearer level.
        level = ndtr(PROBITS[j] / np.hypot(1, window))
        for _ in range(50):
            gaps = (design @ (beta[:, j] + correction) - values) / widths
            gradient = design.T @ (ndtr(gaps) - level) / n
            bells = np.exp(-0.5 * gaps**2) / (widths * np.sqrt(2 * np.pi))
            hessian = design.T @ (design * bells[:, None]) / n + 0.4 * curvature / rates[j]
            correction -= np.linalg.solve(hessian, gradient)
            if n * gradient @ gradient < 1e-3 * _SPREAD[j] ** 2:
                break
    beta += [np.interp(PROBITS, PROBITS[knots], row) for row in corrections]
    return beta, rates, np.linalg.inv(curvature)


def _residual_quantiles(residuals: Array) -> tuple[Array, Array]:
    start = Start.suited(residuals)
    scores, slopes = smooth_quantiles(start.scores(residuals))
    error = _SPREAD / np.sqrt(len(residuals))
    quantiles = start.values(scores)
    sds = (start.values(scores + slopes * error) - start.values(scores - slopes * error)) / 2
    # Next to a wild value the sd is vast, and sorting would carry its noise to the other tail.
    sds = np.minimum(sds, np.abs(quantiles) / 3 + robust_sd(residuals))
    return quantiles, sds / error


def _median_line(design: Array, values: Array) -> Array:
    """Least absolute deviations, smoothed near zero, by reweighted least squares."""
    centre = np.median(values)
    residuals = values - centre
    for _ in range(25):
        floor = max(0.2 * np.median(np.abs(residuals)), 1e-12 * robust_sd(values), 1e-300)
        weighted = design.T * (floor / np.maximum(np.abs(residuals), floor))
        line = np.linalg.solve(weighted @ design, weighted @ (values - centre))
        residuals = values - centre - design @ line
    line[0] += centre
    return line
