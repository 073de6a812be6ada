"""The one minimiser, used by calibration and resampling alike.

Objectives are in nats, roughly, so that a rise of one half marks one posterior sd. Every step is
measured in such sds, which is why the units of data and parameters do not matter.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import optimize

from pymc_postbayes._data import Array

# theta -> (value, gradient), where the gradient is None if there is none.
Function = Callable[[Array], tuple[float, Array | None]]

DENSE_LIMIT = 200  # past this many parameters, no Hessian is formed


@dataclass(frozen=True, eq=False)
class Minimum:
    """Where a search ended.

    ``basis`` holds steps of about one sd. It is a matrix whose columns whiten the Hessian, so that
    ``basis @ basis.T`` is its inverse; or a vector of scales, zero where a parameter is fixed.
    """

    theta: Array
    value: float
    basis: Array
    converged: bool


def minimize(
    function: Function,
    start: Array,
    *,
    basis: Array | None = None,
    blocks: Sequence[np.ndarray] | None = None,
    whiten: bool = True,
    kinked: bool = False,
    tolerance: float = 1e-4,
) -> Minimum:
    """Find the local minimum that ``start`` leads to.

    Parameters
    ----------
    function, start
        The objective, which may be infinite in places, and a point where it is finite.
    basis
        Steps of about one sd, as in :class:`Minimum`, if they are known.
    blocks
        The positions that may move, grouped by variable. By default all, or those of ``basis``.
    whiten
        Whether to finish with the Hessian, which costs two gradients a parameter. It finds the
        long valleys of collinear parameters, and steps off saddles.
    kinked
        Whether the minimum may lie on a corner.
    tolerance
        The accuracy in sds.
    """
    theta = np.array(start, dtype=float)
    if blocks is None:
        moving = np.arange(len(theta)) if basis is None else np.flatnonzero(variances(basis))
        blocks = list(moving[:, None])
    free = sum(map(len, blocks))
    value, gradient = function(theta)
    if not np.isfinite(value) or not free:
        return Minimum(theta, value, np.zeros_like(theta) if basis is None else basis, not free)
    if basis is None:
        basis = probe(function, theta, blocks)

    whiten = whiten and free <= DENSE_LIMIT and not kinked
    if gradient is None and _noise(function, theta, basis) > 0.015:
        return _through_noise(function, theta, blocks, basis, whiten)
    rough, whitenings = gradient is None, 0
    for _ in range(40):
        before = value
        search = _simplex if rough else _quasi_newton
        step, value, flat = search(function, theta, basis, value, tolerance)
        theta = theta + along(basis, step)
        if before - value > 10 * free + 30:  # so far that the scales no longer hold
            basis = probe(function, theta, blocks, np.sqrt(variances(basis)))
            continue
        if not flat and before - value > 0.01:
            continue
        if not whiten:
            break
        basis = as_matrix(basis)
        hessian = curvature(function, theta, basis, 1.5 if rough else 0.5)
        if not np.isfinite(hessian).all() or whitenings == 5:
            return Minimum(theta, value, basis, False)
        heights, axes = np.linalg.eigh(hessian)
        basis = basis @ axes / np.sqrt(np.maximum(np.abs(heights), 1e-4))
        whitenings += 1
        if heights[0] < 0 and (downhill := function(theta + basis[:, 0])[0]) < value:
            theta, value = theta + basis[:, 0], downhill
        elif heights[0] > 0.05 and (flat or whitenings > 1):
            break
    else:
        return Minimum(theta, value, basis, False)
    if kinked and not rough and free <= 20:
        step, value, _ = _simplex(function, theta, basis, value, tolerance)
        theta = theta + along(basis, step)
    return Minimum(theta, value, basis, True)


def probe(
    function: Function, theta: Array, blocks: Sequence[np.ndarray], guess: Array | None = None
) -> Array:
    """Each parameter's conditional sd, from the step at which the objective bends by a nat."""
    value = function(theta)[0]
    bend = max(1.0, 1e-7 * abs(value))  # stay above rounding
    # A long variable is a set of exchangeable effects, which share one scale.
    blocks = [b for block in blocks for b in (block[:, None] if len(block) <= 64 else [block])]
    scales = np.zeros_like(theta)
    signs = np.random.default_rng(0).choice([-1.0, 1.0], len(theta))
    for block in blocks:
        direction = np.zeros_like(theta)
        direction[block] = signs[block] / np.sqrt(len(block))
        known = 0.0 if guess is None else float(np.mean(guess[block]))
        step = first = known or 0.01 * float(np.abs(theta[block]).max()) or 0.1
        low, high = 0.0, np.inf
        for _ in range(24):
            rises = [function(theta + s * step * direction)[0] - value for s in (1, -1)]
            # Against a wall, the free side's rise stands in for the bend.
            finite = [rise for rise in rises if np.isfinite(rise)]
            ratio = abs(sum(finite)) / bend if finite else np.inf
            if 0.3 < ratio < 3 or high < 1.5 * low:
                step /= np.sqrt(np.clip(ratio, 0.3, 3))
                break
            low, high = (step, high) if ratio < 1 else (low, step)
            step *= np.clip(1 / np.sqrt(ratio + 1e-300), 1e-3, 1e2)
            if not low < step < high:
                step = np.sqrt(low * high)
        else:
            step = first  # flat, however far we look
        scales[block] = step / np.sqrt(bend)
    return scales


def curvature(function: Function, theta: Array, basis: Array, step: float) -> Array:
    """The Hessian in the coordinates of ``basis``, as secants across ``step`` either way."""
    value, gradient = function(theta)
    steps = step * basis.T
    if gradient is not None:
        slopes = np.array([np.subtract(*(function(theta + s)[1] for s in (h, -h))) for h in steps])
        hessian = slopes @ basis / (2 * step)
        return (hessian + hessian.T) / 2

    def bend(h: Array) -> float:
        return (function(theta + h)[0] + function(theta - h)[0] - 2 * value) / step**2

    hessian = np.diag([bend(h) for h in steps])
    for i, j in zip(*np.triu_indices(len(steps), 1), strict=True):
        both, apart = (steps[i] + steps[j]) / np.sqrt(2), (steps[i] - steps[j]) / np.sqrt(2)
        hessian[i, j] = hessian[j, i] = (bend(both) - bend(apart)) / 2
    return hessian


def along(basis: Array, step: Array) -> Array:
    """The move in the parameters that ``step``, in sds, stands for."""
    return basis @ step if basis.ndim == 2 else _scatter(basis, step)


def as_matrix(basis: Array) -> Array:
    """A basis as columns, one for each direction that may move."""
    return basis if basis.ndim == 2 else np.diag(basis)[:, basis > 0]


def variances(basis: Array) -> Array:
    """Each parameter's variance when the steps are standard normal."""
    return (basis**2).sum(axis=1) if basis.ndim == 2 else basis**2


def rank(basis: Array) -> int:
    """The number of directions that may move."""
    return basis.shape[1] if basis.ndim == 2 else int(np.count_nonzero(basis))


def _scatter(scales: Array, step: Array) -> Array:
    move = np.zeros_like(scales)
    move[scales > 0] = scales[scales > 0] * step
    return move


def _quasi_newton(
    function: Function, theta: Array, basis: Array, value: float, tolerance: float
) -> tuple[Array, float, bool]:
    best = [np.zeros(rank(basis)), value, np.inf]

    def scaled(step: Array) -> tuple[float, Array]:
        here, gradient = function(theta + along(basis, step))
        if gradient is None or not (np.isfinite(here) and np.isfinite(gradient).all()):
            return 1e3 + abs(value), np.zeros_like(step)  # the line search backs off
        slope = gradient @ basis if basis.ndim == 2 else (gradient * basis)[basis > 0]
        if here <= best[1]:
            best[:] = step.copy(), here, np.abs(slope).max()
        return here - value, slope

    options = {"gtol": tolerance, "ftol": 1e-14, "maxcor": 30, "maxfun": 100 + 4 * rank(basis)}
    optimize.minimize(scaled, best[0], jac=True, method="L-BFGS-B", options=options)
    return best[0], best[1], best[2] < max(10 * tolerance, 1e-2)


def _simplex(
    function: Function, theta: Array, basis: Array, value: float, tolerance: float
) -> tuple[Array, float, bool]:
    def scaled(step: Array) -> float:
        here = function(theta + along(basis, step))[0]
        return here if np.isfinite(here) else np.inf

    size = rank(basis)
    options = {
        "initial_simplex": 2 * np.eye(size + 1, size, -1),
        "xatol": max(tolerance, 0.02),
        "fatol": np.inf,
        "maxfev": 80 * size,
        "adaptive": size > 2,
    }
    result = optimize.minimize(scaled, np.zeros(size), method="Nelder-Mead", options=options)
    return result.x, float(result.fun), bool(result.success)


def _noise(function: Function, theta: Array, basis: Array) -> float:
    """The sd of a function's roughness, from second differences across a sliver of ``basis``."""
    steps = 0.02 * np.random.default_rng(0).standard_normal((4, rank(basis)))
    sums = np.array([sum(function(theta + along(basis, s * h))[0] for s in (1, -1)) for h in steps])
    sums = np.append(sums[np.isfinite(sums)], 2 * function(theta)[0])
    return float(np.std(sums, ddof=1) / np.sqrt(2)) if len(sums) > 1 else 0.0


def _through_noise(
    function: Function, theta: Array, blocks: Sequence[np.ndarray], basis: Array, whiten: bool
) -> Minimum:
    """Minimise the loss of a simulator whose random numbers shift as its parameters move.

    The simplex takes steps so long that the noise is small beside them. Quadratics fitted to
    many points then average the noise away.
    """
    scales, unit = np.sqrt(variances(basis)), 1.0

    def damped(x: Array) -> tuple[float, None]:
        return function(x)[0] / unit, None

    for _ in range(12):
        for _ in range(8):
            before, unit = unit, max(1.0, 30 * _noise(function, theta, scales))
            scales = probe(damped, theta, blocks, scales * np.sqrt(unit / before))
            if unit < 1.5 * before:
                break
        step, _, _ = _simplex(damped, theta, scales, 0.0, 0.2)
        theta = theta + along(scales, step)
        if np.abs(step).max() < 1:
            break
    basis = scales / np.sqrt(unit)
    if not whiten:
        return Minimum(theta, function(theta)[0], basis, True)

    basis, size, rng = as_matrix(basis), rank(basis), np.random.default_rng(0)
    upper = np.triu_indices(size)
    for _ in range(6):
        reach = np.sqrt(max(1.0, 5 * _noise(function, theta, basis)))
        z = reach * rng.standard_normal((2 * len(upper[0]) + 12, size))
        z = np.concatenate([z, -z])
        values = np.array([function(theta + basis @ x)[0] for x in z])
        design = np.column_stack([np.ones(len(z)), z, z[:, upper[0]] * z[:, upper[1]]])
        finite = np.isfinite(values)
        fit = np.linalg.lstsq(design[finite], values[finite])[0]
        hessian = np.zeros((size, size))
        hessian[upper] = fit[1 + size :]
        heights, axes = np.linalg.eigh(hessian + hessian.T)
        axes = axes / np.sqrt(np.maximum(np.abs(heights), 0.05))
        basis, step = basis @ axes, -fit[1 : 1 + size] @ axes
        moved = theta + basis @ np.clip(step, -2 * reach, 2 * reach)
        theta = moved if np.isfinite(function(moved)[0]) else theta
        if heights[0] > 0.3 and np.abs(step).max() < reach:
            return Minimum(theta, function(theta)[0], basis, True)
    return Minimum(theta, function(theta)[0], basis, False)
