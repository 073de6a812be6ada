"""Calibration at the minimiser: give the posterior the minimiser's own sampling covariance."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import linalg, optimize, stats

from pymc_postbayes._data import Array, Sample
from pymc_postbayes._optimize import Minimum, as_matrix, curvature, minimize
from pymc_postbayes.generalized.objective import TermFunction, combine
from pymc_postbayes.generalized.settings import Adjustment, Calibration

# How many rows' worth of belief goes to one ratio of score variance to curvature for all
# directions. It decides only the directions that few rows inform, such as a rare category.
SHRINKAGE = 2.0
# Stretched further, a bounded loss would be read where it has gone flat, and the posterior would
# leak there. A quadratic supplies the rest of the curvature along such directions.
MOST_STRETCH = 1.5
_MOST_SHARE = 0.9  # of the curvature that a bounded loss supplies
_MOST_SKEW = 0.25  # in sds


@dataclass(frozen=True, eq=False)
class Spread:
    """A minimiser's sampling distribution, beside the loss's own.

    The columns of ``basis`` are independent steps of one sampling sd. Under ``rate``, the plain
    posterior is ``stretch`` times as wide along them. Secants should span ``step`` sds.
    """

    theta: Array
    basis: Array
    rate: float
    stretch: Array
    step: float
    reason: str

    def calibration(
        self, method: str, bias: Array | float = 0.0, share: float = 1.0
    ) -> Calibration:
        """The rate and adjustment that put this spread around ``theta - bias``.

        The loss supplies at most ``share`` of the curvature, and a quadratic the rest.
        """
        if method == "magnitude":
            return Calibration(self.rate, method, self.reason + ", on average")
        indices = np.flatnonzero(np.abs(self.basis).sum(axis=1))
        scale = np.linalg.norm(self.basis[indices], axis=1)[:, None]
        basis = self.basis[indices] / scale  # so that units do not spoil the inverse
        whiten, used = (
            np.linalg.inv(basis) / scale.T,
            np.minimum(self.stretch * share**0.5, MOST_STRETCH),
        )
        matrix = scale * (basis * used) @ whiten
        missing = 1 - (used / self.stretch) ** 2
        root = (np.sqrt(missing / self.rate)[:, None] * whiten)[missing > 0]
        origin = (self.theta - bias)[indices]
        adjustment = Adjustment(indices, self.theta[indices], matrix, origin, root)
        return Calibration(self.rate, method, self.reason, adjustment)


def spread_at(function: TermFunction, mode: Minimum, rate: float) -> Spread | None:
    """The spread at ``mode``, found under a rough ``rate``; None if the loss does not pin it."""
    if not mode.converged:
        return None
    loss = function.term.loss
    with np.errstate(all="ignore"):
        try:
            find = _bootstrap if loss and loss.kinked else _sandwich
            spread = find(function, mode.theta, as_matrix(mode.basis), rate)
        except (np.linalg.LinAlgError, ValueError):  # singular or not finite
            return None
        return spread if spread and _is_a_well(function, spread) else None


def confined(function: TermFunction, spread: Spread, labels: bool) -> tuple[Array | float, float]:
    """The ``bias`` and ``share`` for :meth:`Spread.calibration` that suit a term's loss.

    A bounded loss is flat far from the data, where a vague prior has most of its volume, so a
    quadratic must hold the tails. On class ``labels`` it also levels off as the slopes grow, which
    skews its posterior outwards, as does a loss of unnormalised densities when scales grow. The
    more it does, the less is left to the loss.
    """
    loss, basis = function.term.loss, spread.basis * spread.stretch
    if loss is None or not loss.bounded:
        return 0.0, 1.0
    if loss.normalized and not labels:
        return 0.0, _MOST_SHARE
    slopes: Any = [function(spread.theta + s * h)[1] for h in basis.T for s in (1, -1)]
    if slopes[0] is None or not np.isfinite(slopes).all():
        return 0.0, _MOST_SHARE
    skew = np.linalg.norm(0.5 * spread.rate * np.sum(slopes, axis=0) @ basis)
    # The posterior's skew falls as the share to the power of 3/2.
    share = min((_MOST_SKEW / max(skew, 1e-9)) ** (2 / 3), _MOST_SHARE)
    return _bias(function, spread) if labels else 0.0, share


def _bias(function: TermFunction, spread: Spread) -> Array:
    """The minimiser's bias to first order, which overstates the slopes of a classifier.

    Each reweighting moves the minimiser by one sd, to first order. The gradients that are left
    there sum to the bias that a bootstrap would find.
    """
    theta, weights, total = spread.theta, function.term.data.weights, 0.0
    for step in spread.basis.T:
        scores = function.rows(theta - 0.5 * step) - function.rows(theta + 0.5 * step)
        scores = np.where(weights > 0, scores, 0)
        scores = (scores / np.sqrt(weights @ scores**2)).clip(-1, 1)
        for sign in (1, -1):
            tables = function.reweighted(weights * (1 + sign * scores))
            total += function(theta + sign * step, tables)[1] / 2  # type: ignore[operator]
    basis = spread.basis * spread.stretch
    bias = -spread.rate * basis @ (total @ basis)
    # The bias grows with the slopes, so the overstated ones overstate it too.
    z, t = (np.linalg.lstsq(*_standardized(basis, x))[0] for x in (bias, theta))
    return np.nan_to_num(bias / (1 + max(z @ t / (t @ t + 1), 0)))


def _sandwich(function: TermFunction, theta: Array, basis: Array, rate: float) -> Spread | None:
    term, size = function.term, basis.shape[1]
    n, weights = term.data.size, term.data.weights
    # Few simulations under a narrow kernel leave ripples, which long steps in the values ignore.
    rippled = function(theta)[1] is None or (term.route == "simulated" and size <= 20)
    near = 1.5 if rippled else 0.5
    # The search left the Hessian near the identity. A first pass finds the sampling sds, so that
    # the second can take its steps in them.
    ratios, axes = np.linalg.eigh(_score_covariance(function, theta, basis, near))
    basis = basis @ axes * rate * np.sqrt(np.maximum(ratios, 0.01 * ratios.mean()))
    step = 2.0 if rippled else 0.7 * n**0.3 if _is_rough(function, theta, basis) else 1.0
    for last in (False, False, True) if rippled else (True,):
        hessian = curvature(
            (lambda x: (function.value(x), None)) if rippled else function, theta, basis, step
        )
        scores = _score_covariance(function, theta, basis, near)
        if not last:  # ripples also misled the search about the sds
            bends, axes = linalg.eigh(hessian, scores)
            sds = np.linalg.norm(axes, axis=0) / np.abs(bends)
            if bends[0] <= 0 or not ((sds > 0.5) & (sds < 2)).all():
                basis = basis @ axes / np.linalg.norm(axes, axis=0) * sds.clip(0.3, 3)
                continue
        break
    ratios, axes = linalg.eigh(scores, hessian)
    basis = basis @ axes  # the Hessian is now the identity, and the scores' covariance diagonal
    ratios = ratios * (n - 1) / (n - size)
    common = float(ratios.mean())
    if not common > 0 or ratios.max() > 1e4 * np.median(ratios):
        return None

    informing = np.full(size, n)
    if term.law is None or not term.law.identical:
        centre = function.rows(theta)
        for k, h in enumerate(step * np.sqrt(common) * basis.T):
            bends = np.abs(function.rows(theta + h) + function.rows(theta - h) - 2 * centre)
            informing[k] = max((weights @ bends) ** 2 / (weights @ bends**2), 1.0)
    ratios = (informing * ratios + SHRINKAGE * common) / (informing - 1 + SHRINKAGE)
    rate = 1 / float(ratios.mean())
    reason = "the posterior has the sandwich covariance of the loss's minimiser"
    return Spread(theta, basis * np.sqrt(ratios), rate, 1 / np.sqrt(rate * ratios), step, reason)


def _score_covariance(function: TermFunction, theta: Array, basis: Array, step: float) -> Array:
    weights = function.term.data.weights
    scores = np.empty((basis.shape[1], len(weights)))
    for score, h in zip(scores, step * basis.T, strict=True):
        score[:] = (function.rows(theta + h) - function.rows(theta - h)) / (2 * step)
        score[weights == 0] = 0
        score -= np.average(score, weights=weights)
        score *= np.sqrt(weights)
    return scores @ scores.T


def _is_rough(function: TermFunction, theta: Array, basis: Array) -> bool:
    """Whether the loss is piecewise linear, as the pinball is, so that secants must be long."""
    if function.term.loss is not None:
        return False
    direction = basis.sum(axis=1, keepdims=True) / np.sqrt(basis.shape[1])
    close, far = (curvature(function, theta, direction, step).item() for step in (1e-3, 0.5))
    return not 0.7 < close / far < 1.4


def _bootstrap(function: TermFunction, theta: Array, basis: Array, rate: float) -> Spread | None:
    """For a loss with a corner at its minimum: resample, and match the minimisers' spread."""
    rng, size = np.random.default_rng(0), basis.shape[1]
    data = _distinct(function.term.data)
    minimisers = []
    for _ in range(250):
        tables = function.term.tabulate(Sample(data.values, rng.gamma(data.weights)))
        value = partial(function.value, tables=tables)
        objective = combine([(rate, lambda x, value=value: (value(x), None))])
        fit = minimize(objective, theta, basis=basis, whiten=False, tolerance=0.1)
        minimisers.append(np.linalg.lstsq(*_standardized(basis, fit.theta - theta))[0])
    basis = basis @ np.linalg.cholesky(np.atleast_2d(np.cov(np.transpose(minimisers))))

    # The posterior's own spread at any rate, by importance sampling.
    proposal = stats.multivariate_t(np.zeros(size), df=5)
    points = proposal.rvs(1000 * min(size, 3), random_state=rng).reshape(-1, size)
    rises = np.array([function.value(theta + basis @ x) for x in points])
    rises = np.nan_to_num(rises - np.nanmin(rises), nan=np.inf)
    log_proposal = proposal.logpdf(points)

    def covariance(log_rate: float) -> Array:
        log_weights = -np.exp(log_rate) * rises - log_proposal
        weights = np.exp(log_weights - log_weights.max())
        return np.atleast_2d(np.cov(points.T, aweights=weights, ddof=0))

    guess = -np.log(np.median(rises))
    log_rate = optimize.brentq(lambda x: np.trace(covariance(x)) - size, guess - 4, guess + 8)
    variances, axes = np.linalg.eigh(covariance(log_rate))
    reason = "the loss has a corner, so the posterior has the spread of bootstrap minimisers"
    return Spread(theta, basis @ axes, float(np.exp(log_rate)), np.sqrt(variances), 1.0, reason)


def _standardized(basis: Array, move: Array) -> tuple[Array, Array]:
    scale = np.linalg.norm(basis, axis=1)
    moving = scale > 0
    return basis[moving] / scale[moving, None], move[moving] / scale[moving]


def _distinct(data: Sample) -> Sample:
    """Sorted distinct rows; many scalars are pooled, far more finely than their sampling noise."""
    keep = data.weights > 0
    values, index = np.unique(data.values[keep], axis=0, return_inverse=True)
    weights = np.bincount(index.ravel(), data.weights[keep])
    bins = max(2000, int(10 * np.sqrt(data.size)))
    if values.ndim > 1 or len(values) <= bins:
        return Sample(values, weights)
    _, index = np.unique((np.cumsum(weights) * bins / data.size).astype(int), return_inverse=True)
    pooled = np.bincount(index, weights)
    return Sample(np.bincount(index, weights * values) / pooled, pooled)


def _is_a_well(function: TermFunction, spread: Spread) -> bool:
    """Whether the loss rises on every side. Separated data leave one side open."""
    floor = function.value(spread.theta)
    steps = 3 * (spread.basis * spread.stretch).T
    rises = [function.value(spread.theta + s * h) - floor for h in steps for s in (1, -1)]
    # A quadratic would rise by 4.5 nats.
    return bool(np.isfinite(spread.rate) and not (spread.rate * np.array(rises) < 0.5).any())
