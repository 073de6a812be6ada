"""Posterior draws of latent effects and their scales, by nested Laplace approximation.

Given a few outer parameters, such as scales, the others are close to Gaussian; in a linear
Gaussian model they are exactly so. Integrating them out leaves the outer ones' marginal posterior,
which is sampled by importance (Rue, Martino and Chopin 2009).
"""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from scipy import special, stats

from pymc_postbayes._data import Array
from pymc_postbayes.martingale.fitting.sparsity import Function, Pattern

MOST_OUTER = 12
_TAILS = 6  # the proposal's degrees of freedom
_BLUR = 0.1  # in sds: how far a draw lies from its anchor, so that no two draws are the same
# The mean square by which the gradient may differ from a Gaussian's, in sds: over all the inner
# positions, and at the worst one.
_MEAN_ERROR, _WORST_ERROR = 0.1, 0.6


@dataclass(eq=False)
class _Anchors:
    """Values of the outer parameters, with the inner ones at their mode.

    ``heights`` are minus the log of the marginal posterior; infinite where there is no mode.
    """

    thetas: Array
    values: Array
    factors: Array
    heights: Array

    def at(self, index: np.ndarray) -> Self:
        return type(self)(*(getattr(self, field.name)[index] for field in fields(self)))


@dataclass(frozen=True, eq=False)
class Laplace:
    """A mixture of Gaussians, one at each anchor.

    ``tangents`` are the mode's moves for a blur along each outer axis, and ``shift`` is the step
    from mode to mean.
    """

    pattern: Pattern
    anchors: _Anchors
    weights: Array
    tangents: Array
    shift: Array

    @classmethod
    def of(
        cls, function: Function, theta: Array, scales: Array, outer: np.ndarray
    ) -> "Laplace | None":
        """The approximation to ``exp(-function)``, or None where it would not be close."""
        inner = np.setdiff1d(np.arange(len(theta)), outer)
        if len(outer) > MOST_OUTER or not (pattern := Pattern.of(function, theta, scales, inner)):
            return None
        with np.errstate(all="ignore"):
            return _Search(function, pattern, outer).run(theta, scales[outer])

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        which = rng.choice(len(self.weights), count, p=self.weights)
        blur = rng.standard_normal((count, self.tangents.shape[1]))
        thetas = self.anchors.thetas[which] + (blur[:, None] @ self.tangents[which])[:, 0]
        steps = rng.standard_normal((count, len(self.shift))) + self.shift
        return self.pattern.moved(thetas, self.anchors.factors, which, steps)


@dataclass(frozen=True, eq=False)
class _Search:
    function: Function
    pattern: Pattern
    outer: np.ndarray

    def run(self, theta: Array, scales: Array) -> Laplace | None:
        if (found := self._mode(theta, scales)) is None:
            return None
        mode, root = found
        size, rng = len(self.outer), np.random.default_rng(0)
        axes = self._tangents(mode, np.eye(size) * np.linalg.norm(root, axis=1))[0]
        axes /= np.linalg.norm(root, axis=1)[:, None]
        origin, centre = mode.thetas[0], mode.thetas[0, self.outer]
        full = 2 ** ((9 if len(self.pattern.order) else 12) + (size > 5)) if size else 1
        for count in (max(full // 4, 1), full, full, full, full):
            z, log_proposal = _student(size, count, rng)
            anchors = self._settle(origin + (centre + z @ root.T - origin[self.outer]) @ axes)
            log_weights = -anchors.heights - log_proposal
            weights = special.softmax(log_weights)
            lost = ~np.isfinite(anchors.heights) & (log_proposal > np.median(log_proposal))
            if not weights @ weights < 1 / min(count, 2 * size + 2) + 1e-9 or lost.mean() > 0.02:
                return None
            if count == full and weights @ weights < max(5 / count, 1 / 200):
                break
            points = anchors.thetas[:, self.outer]
            centre = weights @ points
            spread = (points - centre).T * weights @ (points - centre)
            root = np.linalg.cholesky(0.9 * spread + 0.1 * root @ root.T)
        else:
            return None
        kept = np.flatnonzero(weights > 1e-3 / count)
        anchors, z, weights = anchors.at(kept), z[kept], weights[kept] / weights[kept].sum()
        if (found := self._skew(anchors, z, weights, rng)) is None:
            return None
        weights, shift = found
        return Laplace(
            self.pattern, anchors, weights, self._tangents(anchors, _BLUR * root.T), shift
        )

    def _settle(self, thetas: Array) -> _Anchors:
        """Newton's method in the inner positions, with each Hessian reused while it serves."""
        function, pattern, thetas = self.function, self.pattern, thetas.copy()
        values, gradients = function(thetas)
        slopes = pattern.slopes(gradients)
        factors, good = np.ones((len(thetas), len(pattern.rows))), np.zeros(len(thetas), bool)
        active = np.flatnonzero(np.isfinite(values) & np.isfinite(slopes).all(axis=1))
        for _ in range(15):
            if not len(active):
                break
            factors[active], definite = pattern.factors(function, thetas[active], slopes[active])
            steps = -pattern.whiten(factors, active, slopes[active])
            first = (steps**2).sum(axis=1)
            lengths, done, moving = np.ones(len(active)), first < 1e-4, np.flatnonzero(first > 1e-8)
            for attempt in range(8):
                if not len(moving):
                    break
                at = active[moving]
                trial = pattern.moved(
                    thetas[at], factors, at, lengths[moving, None] * steps[moving]
                )
                found, gradients = function(trial)
                better = found <= values[at] + 1e-12 * np.abs(found)
                lengths[moving] *= np.where(better, 1, 0.25)
                own, at = moving[better], at[better]
                thetas[at], values[at] = trial[better], found[better]
                slopes[at] = pattern.slopes(gradients[better])
                steps[own] = -pattern.whiten(factors, at, slopes[at])
                left = (steps[moving] ** 2).sum(axis=1)
                if not attempt:  # where one step is exact, the Hessian does not change
                    done[moving] |= left < np.minimum(1e-10 * first[moving], 1e-4)
                moving = moving[~better | ((left > 1e-5) & (lengths[moving] == 1))]
            good[active] = done & definite
            active = active[~done & np.isfinite(first)]
        heights = np.where(good, values + pattern.log_roots(factors), np.inf)
        return _Anchors(thetas, values, factors, heights)

    def _tangents(self, anchors: _Anchors, moves: Array) -> Array:
        """How all the positions follow each of these ``moves`` of the outer ones."""
        pattern, thetas = self.pattern, anchors.thetas
        every, base = np.arange(len(thetas)), self.function(thetas)[1]
        tangents = np.zeros((len(thetas), len(moves), thetas.shape[1]))
        tangents[:, :, self.outer] = moves
        for own in tangents.swapaxes(0, 1):
            change = pattern.slopes(self.function(thetas + 1e-3 * own)[1] - base) / 1e-3
            steps = -pattern.whiten(anchors.factors, every, change)
            own[:] = pattern.moved(own, anchors.factors, every, steps)
        return tangents

    def _mode(self, theta: Array, scales: Array) -> tuple[_Anchors, Array] | None:
        """The marginal posterior's mode, and a root of its covariance, by finite differences."""
        size, mode = len(self.outer), self._settle(theta[None])
        root, eye = np.diag(np.minimum(scales, 1e300)), np.eye(size)
        i, j = np.triu_indices(size, 1)
        stencil = 0.5 * np.vstack([eye, eye[i] + eye[j]])
        if not size:
            return (mode, root) if np.isfinite(mode.heights[0]) else None
        for _ in range(40):
            axes = self._tangents(mode, root.T)[0]
            around = self._settle(mode.thetas + np.vstack([stencil, -stencil]) @ axes)
            up, down = (around.heights - mode.heights).reshape(2, -1)
            if not np.isfinite(up + down).all():
                root = root / 4
                continue
            bends = 4 * (up + down)
            matrix = np.diag(bends[:size] / 2)
            matrix[i, j] = (bends[size:] - bends[i] - bends[j]) / 2
            heights, turn = np.linalg.eigh(matrix + matrix.T)
            turn = turn / np.sqrt(np.maximum(np.abs(heights), 0.1))
            step = -(up - down)[:size] @ turn
            root = root @ turn
            if np.abs(step).max() < 0.3 and heights[0] > 0.2:
                return mode, root
            move = step @ turn.T @ axes
            move = move / max(1, np.abs(move[self.outer] / np.maximum(30 * scales, 1)).max())
            trials = self._settle(mode.thetas + np.outer([2, 1, 0.4, 0.1], move))
            if trials.heights.min() < mode.heights[0]:
                mode = trials.at(np.argmin(trials.heights, keepdims=True))
            elif np.abs(step).max() < 1:
                return mode, root
            else:
                root = root / 2
        return None

    def _skew(
        self, anchors: _Anchors, z: Array, weights: Array, rng: np.random.Generator
    ) -> tuple[Array, Array] | None:
        """The next order beyond Gaussian, as new weights and a shift; None if it is large.

        Opposite steps from the mode part the cubic term from the quartic. The first moves the
        mean, and both change the integral (Shun and McCullagh 1995).
        """
        pattern, size = self.pattern, len(self.pattern.order)
        if not size:
            return weights, np.zeros(0)
        which = np.tile(np.arange(len(weights)), -(-256 // len(weights)))
        shares = weights[which] / weights[which].sum()
        cubics, quartic, errors = [], np.zeros(len(which)), np.zeros(size)
        for _ in range(2):
            steps, sides = rng.standard_normal((len(which), size)), []
            for side in (steps, -steps):
                thetas = pattern.moved(anchors.thetas[which], anchors.factors, which, side)
                values, gradients = self.function(thetas)
                sides.append(
                    pattern.whiten(anchors.factors, which, pattern.slopes(gradients)) - side
                )
                quartic += (values - anchors.values[which] - (steps**2).sum(axis=1) / 2) / 4
                errors += shares @ sides[-1] ** 2 / 4
            cubics.append((sides[0] + sides[1]) / 2)
            if errors.max() < 1e-8:
                return weights, np.zeros(size)
        if not (errors.mean() < _MEAN_ERROR and errors.max() < _WORST_ERROR):
            return None
        a, b = cubics
        gains = ((a * b).sum(axis=1) + ((a - b) ** 2).sum(axis=1) / 6) / 2 - quartic
        design, root = np.column_stack([np.ones(len(z)), z.clip(-3, 3)]), np.sqrt(shares)
        trend = design @ np.linalg.lstsq(design[which] * root[:, None], gains * root)[0]
        tilted = special.softmax(np.log(weights) + trend)
        return None if tilted @ tilted > 3 * weights @ weights else (tilted, -shares @ (a + b) / 2)


def _student(size: int, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Evenly spread points of a multivariate t law, and their log-density up to a constant."""
    points = stats.qmc.Sobol(size + 1, rng=rng).random(count).clip(1e-9, 1 - 1e-9)
    z = special.ndtri(points[:, :size]) * np.sqrt(_TAILS / special.chdtri(_TAILS, points[:, size:]))
    return z, -(_TAILS + size) / 2 * np.log1p((z**2).sum(axis=1) / _TAILS)
