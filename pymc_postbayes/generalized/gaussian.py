"""Minimising an objective over Gaussians, with no step size and no fixed count of steps.

Expectations are taken over fixed quasi-Monte Carlo points, so that a quasi-Newton method applies.
The points are then doubled and renewed until the answer stops moving.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import linalg, optimize

from pymc_postbayes._data import Array
from pymc_postbayes.generalized.importance import normal_points

MEAN_TOLERANCE = 0.04  # in sds
SD_TOLERANCE = 0.03
_MAX_ROUNDS = 40
_MAX_DOUBLINGS = 7
_MAX_POINTS = 2**14
_MAX_WHITENED = 400  # parameters of a mean-field fit whose points get exact covariances
_REACH = (30.0, 4.0)  # how far one round may move a mean (in sds) and a scale (in logs)


@dataclass(frozen=True)
class Gaussian:
    """A mean, and a Cholesky factor or, for independent coordinates, a vector of sds."""

    mean: Array
    root: Array

    @property
    def full(self) -> bool:
        return self.root.ndim == 2

    @property
    def sd(self) -> Array:
        return np.linalg.norm(self.root, axis=1) if self.full else self.root

    @property
    def log_volume(self) -> float:
        """The log-determinant of the root."""
        return float(np.log(np.diag(self.root) if self.full else self.root).sum())

    def stretch(self, normal: Array) -> Array:
        """Turn rows of standard Normal numbers into offsets from the mean."""
        return normal @ self.root.T if self.full else normal * self.root

    def place(self, normal: Array) -> Array:
        """Turn rows of standard Normal numbers into points."""
        return self.mean + self.stretch(normal)


@dataclass(frozen=True)
class Slope:
    """An objective of the form ``f(mean + root @ z for z in normal) - volume * log det root``.

    ``gradients`` holds the derivative of ``f`` in each of its points.
    """

    value: float
    gradients: Array
    normal: Array
    volume: float


Objective = Callable[[Gaussian, Array], Slope]


@dataclass(frozen=True)
class Fit:
    """The best Gaussian, and the evidence that it is."""

    gaussian: Gaussian
    converged: bool
    points: int
    change: float  # of the last round, as a multiple of the tolerance


def fit_gaussian(objective: Objective, start: Gaussian, rng: np.random.Generator) -> Fit:
    """Minimise ``objective`` over the Gaussians of the same family as ``start``."""
    size = len(start.mean)
    whiten = start.full or size <= _MAX_WHITENED
    first = 2 ** int(np.ceil(np.log2(max(64, 2.5 * size)))) if whiten else 128
    most = max(min(first << _MAX_DOUBLINGS, _MAX_POINTS), 4 * first)
    current, count, trusted, change = start, first, False, np.inf
    for _ in range(_MAX_ROUNDS):
        normal = _balanced_points(count, size, rng, whiten)
        previous, (current, solved) = current, _descend(objective, current, normal, whiten)
        change = max(
            np.max(np.abs(current.mean - previous.mean) / current.sd) / MEAN_TOLERANCE,
            np.max(np.abs(np.log(current.sd / previous.sd))) / SD_TOLERANCE,
        )
        if solved and trusted and change < 1:
            return Fit(current, True, count, change)
        trusted = solved
        if not change < np.inf or current.sd.max() > 1e100 or current.sd.min() < 1e-100:
            return Fit(previous, False, count, change)
        if solved or change < 10:
            if count >= most:
                break
            count *= 2
    return Fit(current, False, count, change)


def _balanced_points(count: int, size: int, rng: np.random.Generator, whiten: bool) -> Array:
    """Mirrored points with exact second moments, so that quadratic losses have no error."""
    half = normal_points(count // 2, size, rng)
    if whiten:
        root = np.linalg.cholesky(half.T @ half / len(half))
        half = linalg.solve_triangular(root, half.T, lower=True).T
    else:
        half /= np.sqrt(np.mean(half**2, axis=0))
    return np.concatenate([half, -half])


def _descend(
    objective: Objective, start: Gaussian, normal: Array, whitened: bool
) -> tuple[Gaussian, bool]:
    """One round of L-BFGS, in coordinates in which the Hessian is near the identity."""
    size = len(start.mean)
    for _ in range(30):
        first = objective(start, normal)
        if _is_finite(first):
            break
        start = Gaussian(start.mean, start.root / 2)
    else:
        raise ValueError(
            "The loss or the prior is not finite near the starting point. Check the model with "
            "model.debug(), and give bounded parameters a prior with the same bounds."
        )
    below = np.tril_indices(size if start.full else 0, -1)
    # Independent sds say nothing about the correlations that slow the mean down.
    axes = start if start.full or not whitened else _curved(start, first)

    def unpack(x: Array) -> tuple[Gaussian, Array]:
        scales = np.exp(x[size : 2 * size] / np.sqrt(2))
        mean = axes.place(x[:size])
        if not start.full:
            return Gaussian(mean, start.root * scales), scales
        factor = np.diag(scales)
        factor[below] = x[2 * size :]
        return Gaussian(mean, start.root @ factor), scales

    def value_and_gradient(x: Array) -> tuple[float, Array]:
        gaussian, scales = unpack(x)
        slope = objective(gaussian, normal) if x.any() else first
        if not _is_finite(slope):
            return 1e3, np.zeros_like(x)
        total = slope.gradients.sum(axis=0)
        if start.full:
            factor = start.root.T @ (slope.gradients.T @ slope.normal)
            diagonal, rest = np.diag(factor), factor[below]
        else:
            diagonal = start.root * np.einsum("mp,mp->p", slope.gradients, slope.normal)
            rest = np.zeros(0)
        by_mean = total @ axes.root if axes.full else total * axes.root
        by_scale = (diagonal * scales - slope.volume) / np.sqrt(2)
        return slope.value - first.value, np.concatenate([by_mean, by_scale, rest])

    reach = np.repeat(_REACH, [size, size + len(below[0])])
    found = optimize.minimize(
        value_and_gradient,
        np.zeros(len(reach)),
        jac=True,
        method="L-BFGS-B",
        bounds=optimize.Bounds(-reach, reach),
        options={"gtol": 0.01, "ftol": 0.0, "maxfun": 100, "maxiter": 80},
    )
    solved = np.abs(found.jac).max() < 0.05 and found.fun <= 0 and np.abs(found.x / reach).max() < 1
    return unpack(found.x)[0], bool(solved)


def _curved(start: Gaussian, slope: Slope) -> Gaussian:
    """A full root of the inverse Hessian, which Stein's identity reads off the gradients."""
    hessian = start.root[:, None] * (slope.gradients.T @ slope.normal)
    values, vectors = np.linalg.eigh((hessian + hessian.T) / 2)
    spread = 1 / np.sqrt(np.maximum(np.abs(values), 1e-4))
    return Gaussian(start.mean, start.root[:, None] * vectors * spread)


def _is_finite(slope: Slope) -> bool:
    return bool(np.isfinite(slope.value) and np.isfinite(slope.gradients).all())
