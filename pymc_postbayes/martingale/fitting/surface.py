"""The posterior bootstrap of a black box whose loss is rough, or dear, under a fixed seed.

Simulations do not depend on the resampled weights, so they are made once, at a design of
parameter values. A kernel loss reads them only through two expectations that are linear in the
weights. Polynomials fitted across the design average the noise out of those, and are minimised.
"""

import math
from dataclasses import dataclass
from functools import partial
from itertools import combinations_with_replacement

import numpy as np
import pytensor.tensor as pt
from scipy import special

from pymc_postbayes._data import Array, Sample, resamples
from pymc_postbayes._optimize import Minimum, as_matrix, minimize
from pymc_postbayes.generalized.simulation.pathwise import Pathwise
from pymc_postbayes.generalized.simulation.stratified import midpoints
from pymc_postbayes.losses.kernel import KernelLoss

MOST_PARAMETERS = 20
_WIDTH = 1.7  # of the design, in sds of the draws
_TRIALS = 100


@dataclass(frozen=True, eq=False)
class Polynomials:
    """Least-squares polynomials through heights at the rows of ``points``.

    Each row of ``factors`` is one monomial, as positions in (1, z). ``fit`` turns heights into
    coefficients.
    """

    points: Array
    factors: np.ndarray
    fit: Array

    @classmethod
    def through(cls, points: Array, heights: Array) -> "Polynomials":
        """Of the degree that predicts the rows of ``heights`` best where the minima will lie."""
        size, near = points.shape[1], (1 + (points**2).mean(axis=1)) ** -2
        degrees = [d for d in range(3, 8) if 3 * math.comb(size + d, d) <= len(points)]
        found = []
        for degree in (2, *degrees):
            factors = np.array([*combinations_with_replacement(range(size + 1), degree)])
            design = _monomials(points, factors)
            fit = np.linalg.pinv(np.sqrt(near)[:, None] * design) * np.sqrt(near)
            left_out = (heights - heights @ fit.T @ design.T) / (1 - (design * fit.T).sum(axis=1))
            found.append(((left_out**2 @ near).sum(), cls(points, factors, fit)))
        return min(found, key=lambda pair: pair[0])[1]

    def around(self, z: Array, coefficients: Array) -> tuple[Array, Array]:
        """The values at ``z`` of the polynomials in the rows of ``coefficients``, and slopes."""
        values = (
            _monomials(z + 1e-6 * np.eye(len(z) + 1, len(z), -1), self.factors) @ coefficients.T
        )
        return values[0], (values[1:] - values[0]).T / 1e-6


def _monomials(points: Array, factors: np.ndarray) -> Array:
    return np.column_stack([np.ones(len(points)), points / _WIDTH])[:, factors].prod(axis=2)


class Surface:
    """A kernel loss around one mode, for any weights. ``rate`` turns it into rough nats."""

    def __init__(self, path: Pathwise, mode: Minimum, rate: float) -> None:
        self.path, self.rate = path, rate
        self.centre, self.basis = mode.theta, as_matrix(mode.basis) / 2
        data, size = path.term.data, self.basis.shape[1]
        count = 2 ** math.ceil(math.log2(max(128, 8 * math.comb(size + 2, 2), 64 * min(size, 8))))
        self.points = _WIDTH * special.ndtri(midpoints(count, size))
        self.radius = np.linalg.norm(self.points, axis=1).max()
        rng = np.random.default_rng(path.source.seed)
        weights = resamples(data.weights, _TRIALS, rng)
        [params] = path.params(self.centre[None])
        self.count = path.source.tuning_count(params)

        def trial_moves(simulations: int) -> Array:
            self.seeds = rng.integers(2**63, size=count).tolist()
            cross, own = self._scores(data, simulations)
            self.polynomials = Polynomials.through(self.points, weights @ (own - 2 * cross).T)
            self.cross, self.own = self.polynomials.fit @ cross, self.polynomials.fit @ own
            return np.array([fit.theta for fit in self._minima(*self._sums(weights, None))])

        for _ in range(4):  # until the design matches the draws
            moves = trial_moves(self.count // 4)
            middle = np.median(moves, axis=0)
            reach = 3.5 * np.median(np.abs(moves - middle), axis=0)  # a few may run to a boundary
            spread = np.cov(np.clip(moves - middle, -reach, reach).T)
            variances, axes = np.linalg.eigh(np.atleast_2d(spread))
            self.centre = self.centre + self.basis @ middle
            self.basis = self.basis @ axes * np.sqrt(variances.clip(0.05, 4))
            if np.abs(middle).max() < 1 and 0.25 < variances[0] <= variances[-1] < 3:
                break
        self.count = max(min(2 * self.count, path.source.limit // 4), path.source.count or 0)
        trial_moves(self.count)

    def minima(
        self, weights: Array, values: Array | None, rng: np.random.Generator
    ) -> list[Minimum]:
        """The minimum for each row of frequencies, on the data's rows or on ``values``."""
        return [
            Minimum(
                self.centre + self.basis @ fit.theta,
                fit.value,
                self.basis,
                fit.converged and np.linalg.norm(fit.theta) < 0.98 * self.radius,
            )
            for fit in self._minima(*self._sums(weights, values))
        ]

    def _scores(self, sample: Sample, count: int) -> tuple[Array, Array]:
        """E k(x, Y) and E k(Y, Y'), with a row for each design point and a column for each x."""
        path, term = self.path, self.path.term
        assert isinstance(term.loss, KernelLoss) and term.law is not None
        scores = term.loss.scores(term.law, *term.tables)
        score = path.given(term.on_model([scores.cross, scores.own + pt.zeros_like(scores.cross)]))
        thetas, tables = self.centre + self.points @ self.basis.T, term.tabulate(sample)
        found = [
            score(theta, path.source.draw(values, count, [seed]), *tables)
            for theta, values, seed in zip(thetas, path.params(thetas), self.seeds, strict=True)
        ]
        cross, own = self.rate * np.array(found).swapaxes(0, 1)
        return cross, own

    def _sums(self, weights: Array, values: Array | None) -> tuple[Array, Array]:
        """The coefficients of both weighted sums, for each draw."""
        if values is None:
            return weights @ self.cross.T, weights @ self.own.T
        atoms, places = np.unique(
            values.reshape(-1, *values.shape[2:]), axis=0, return_inverse=True
        )
        cross, own = (
            self.polynomials.fit @ x
            for x in self._scores(Sample(atoms, np.ones(len(atoms))), self.count)
        )
        places = places.reshape(weights.shape)
        return np.einsum("kda,da->dk", cross[:, places], weights), np.outer(
            weights.sum(1), own[:, 0]
        )

    def _minima(self, cross: Array, own: Array) -> list[Minimum]:
        start = np.zeros(self.points.shape[1])
        return [
            minimize(
                partial(self._loss, pair), start, basis=start + 1, whiten=False, tolerance=0.01
            )
            for pair in np.stack([cross, own], axis=1)
        ]

    def _loss(self, coefficients: Array, z: Array) -> tuple[float, Array]:
        (cross, own), (cross_slope, own_slope) = self.polynomials.around(z, coefficients)
        least = 1 - getattr(self.path.term.loss, "outliers", 0)
        mass = min(max(cross / own, least), 1)
        value = mass * (mass * own - 2 * cross) if z @ z <= self.radius**2 else np.inf
        return value, mass * (mass * own_slope - 2 * cross_slope)
