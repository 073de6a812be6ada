"""Importance sampling: smoothed weights, and a proposal that adapts to its target."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from arviz_stats.base import array_stats
from scipy import linalg, optimize, special, stats

from pymc_postbayes._data import Array

LogDensity = Callable[[Array], Array]

MAX_ADAPTED_SIZE = 60  # parameters; past this no simple proposal is close enough
_TAIL_DF = 7
_MAX_ROUNDS = 25
# Weights that keep this share of the draws have no tail worth fitting.
_EVEN_SHARE = 0.7


def effective_share(weights: Array) -> Array:
    """The effective share of the draws, for normalised weights along the last axis."""
    return 1 / (np.einsum("...s,...s->...", weights, weights) * weights.shape[-1])


def smoothed_weights(log_weights: Array) -> tuple[Array, np.ndarray]:
    """Normalise each row of log-weights, with Pareto smoothing where they are uneven.

    Returns
    -------
    weights
        Of the same shape (targets, draws).
    reliable
        For each target: whether Pareto k is low and enough draws are left.
    """
    draws = log_weights.shape[1]
    with np.errstate(invalid="ignore"):
        weights = special.softmax(log_weights, axis=1)
    share = effective_share(weights)
    reliable = share >= min(0.1, 200 / draws)
    weights[np.isnan(share)] = 1 / draws
    for row in np.flatnonzero(reliable & (share < _EVEN_SHARE)):
        try:
            with np.errstate(all="ignore"):
                smooth, k = array_stats.psislw(-log_weights[row])
        except ValueError:  # the largest weights are all equal, so there is no tail
            continue
        weights[row] = np.exp(smooth)
        reliable[row] = not k > min(1 - 1 / np.log10(draws), 0.7)
    return weights, reliable


def normal_points(count: int, size: int, rng: np.random.Generator) -> Array:
    """Randomised quasi-Monte Carlo points of a standard Normal; ``count`` is a power of two."""
    uniform = stats.qmc.Sobol(size, rng=rng).random(count)
    return special.ndtri(uniform + 2.0**-31)


@dataclass(frozen=True)
class Proposal:
    """A multivariate Student t."""

    mean: Array
    root: Array

    @classmethod
    def matching(cls, points: Array, weights: Array | None = None) -> "Proposal":
        """Centre it on weighted points, with their covariance as its shape."""
        covariance = np.atleast_2d(np.cov(points, rowvar=False, aweights=weights))
        return cls(np.average(points, axis=0, weights=weights), np.linalg.cholesky(covariance))

    def place(self, normal: Array) -> tuple[Array, Array]:
        """Turn standard Normal rows, one column longer than a point, into points and densities."""
        size, df = len(self.mean), _TAIL_DF + len(self.mean)
        radii = np.sqrt(df / special.chdtri(df, special.ndtr(normal[:, :1])))
        standard = normal[:, 1:] * radii
        density = stats.multivariate_t(np.zeros(size), df=df).logpdf(standard)
        return self.mean + standard @ self.root.T, density - np.log(np.diag(self.root)).sum()

    def whiten(self, points: Array) -> Array:
        return linalg.solve_triangular(self.root, (points - self.mean).T, lower=True).T


@dataclass(frozen=True)
class Weighted:
    """Points whose weights make them stand for a target; the weights' mean is its integral."""

    points: Array
    log_weights: Array

    @property
    def weights(self) -> Array:
        return special.softmax(self.log_weights)

    @property
    def log_integral(self) -> float:
        return float(special.logsumexp(self.log_weights) - np.log(len(self.points)))


def adapt(
    target: LogDensity, start: Proposal, count: int, rng: np.random.Generator
) -> Weighted | None:
    """Move a proposal on to an unnormalised ``target`` by matching moments under tempered weights.

    Returns about ``count`` weighted points, or None if their weights never become reliable.
    """
    size = len(start.mean)
    if size > MAX_ADAPTED_SIZE:
        return None
    proposal, settled = start, False
    pilot = 2 ** int(np.ceil(np.log2(128 + 50 * size)))
    count = max(pilot, 2 ** round(np.log2(count)))
    for _ in range(_MAX_ROUNDS if size <= 10 else _MAX_ROUNDS // 3):
        points, density = proposal.place(normal_points(count if settled else pilot, size + 1, rng))
        log_weights = np.nan_to_num(target(points) - density, nan=-np.inf, neginf=-np.inf)
        if np.isfinite(log_weights).mean() < 0.3:
            return None
        weights, power = _tempered(log_weights)
        if len(points) == count and power == 1 and smoothed_weights(log_weights[None])[1][0]:
            return Weighted(points, log_weights)
        settled = power == 1
        moved = Proposal.matching(points, weights)
        # Far from the target, tempered weights narrow the proposal before it has arrived.
        travelling = power < 1 and np.linalg.norm(proposal.whiten(moved.mean[None])) > 1
        proposal = Proposal(moved.mean, moved.root * (1.5 if travelling else 1.0))
    return None


def _tempered(log_weights: Array, share: float = 0.15) -> tuple[Array, float]:
    """The weights raised to the highest power, up to one, that keeps ``share`` of the draws."""

    def excess(log_power: float) -> float:
        return float(effective_share(special.softmax(np.exp(log_power) * log_weights))) - share

    if excess(0.0) >= 0:
        return special.softmax(log_weights), 1.0
    power = np.exp(optimize.brentq(excess, -700.0, 0.0, xtol=0.01))
    return special.softmax(power * log_weights), float(min(power, 0.999))
