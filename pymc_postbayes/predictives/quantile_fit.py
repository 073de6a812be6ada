"""The fitted quantile predictive."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
from scipy import special, stats

from pymc_postbayes._data import Array
from pymc_postbayes._numerics import quantile, quantile_levels
from pymc_postbayes._numerics.margin import Start
from pymc_postbayes._numerics.quantile import LEVELS, PROBITS
from pymc_postbayes._numerics.schedule import urn, urn_limit
from pymc_postbayes.predictives.base import Axes, Future, Population
from pymc_postbayes.predictives.column import atoms, place_atoms
from pymc_postbayes.predictives.covariates import Covariates
from pymc_postbayes.predictives.curves import ColumnFit

_LITERAL_UNTIL = 500  # later steps have too little skew to tell from a Gaussian remainder
_FAR = 40.0
_KNOTS = np.concatenate([[-_FAR], PROBITS, [_FAR]])


def design_of(covariates: Covariates, rows: Array) -> Array:
    return np.hstack([np.ones((len(rows), 1)), covariates.scores(rows)])


def _extended(curves: Array) -> Array:
    """Add a far knot at each end of the curves, which gives them Normal tails."""
    reach = (_FAR - PROBITS[-1]) / (PROBITS[9] - PROBITS[0])
    ends, inner = curves[..., [0, -1]], curves[..., [9, -10]]
    far = ends + reach * (ends - inner)
    return np.concatenate([far[..., :1], curves, far[..., 1:]], axis=-1)


def _locate(probits: Array) -> tuple[np.ndarray, Array]:
    left = (np.searchsorted(_KNOTS, probits) - 1).clip(0, len(_KNOTS) - 2)
    return left, (probits - _KNOTS[left]) / np.diff(_KNOTS)[left]


def _read(curves: Array, probits: Array) -> Array:
    """Curves on the 199 levels, at other levels: linear in the probit, which broadcasts."""
    curves, (left, part) = _extended(curves), _locate(probits)
    shape = (1,) * (curves.ndim - left.ndim) + left.shape
    low, high = (np.take_along_axis(curves, (left + k).reshape(shape), -1) for k in (0, 1))
    return low + part * (high - low)


@dataclass(frozen=True, eq=False)
class Lines:
    """Standardised coefficients (columns, levels), and how a future row moves them."""

    beta: Array
    rates: Array
    steering: Array  # turns a row of the design into the direction of its step
    bandwidth: float

    @classmethod
    def by_level(cls, design: Array, scores: Array, bandwidth: float) -> "Lines":
        if design.shape[1] > 1:
            return cls(*quantile_levels.regression_quantiles(design, scores), bandwidth)
        quantiles, slopes = quantile_levels.smooth_quantiles(scores)
        return cls(quantiles[None], slopes, np.eye(1), bandwidth)

    def law(self, scores: Array, design: Array) -> tuple[Array, Array]:
        """The log density and CDF of standardised values, each at its row of the design."""
        logs, probits = np.empty(len(scores)), np.empty(len(scores))
        for first in range(0, len(scores), 4096):
            chunk = slice(first, first + 4096)
            rows = design[chunk] if len(self.beta) > 1 else design[:1]
            curves, at = _extended(np.sort(rows @ self.beta)), scores[chunk, None]
            left = (curves[:, 1:-1] <= at).sum(axis=1, keepdims=True)
            low, high = (np.take_along_axis(curves, left + k, -1) for k in (0, 1))
            slopes = (high - low).clip(1e-12) / np.diff(_KNOTS)[left]
            origin = np.where(left == 0, high, low)
            probits[chunk] = (_KNOTS[left.clip(1)] + (at - origin) / slopes)[:, 0]
            logs[chunk] = -np.log(slopes[:, 0])
        return logs + stats.norm.logpdf(probits), special.ndtr(probits)


@dataclass(frozen=True, eq=False)
class QuantileFit(ColumnFit):
    """What ``QuantileFunction.fit`` returns.

    Attributes
    ----------
    levels : ndarray
        The levels at which :meth:`quantile` and the results report.
    """

    unrounded: Array
    start: Start
    lines: Lines
    levels: Array
    asked_at: Any
    recursion_score: float | None

    @property
    def bandwidth(self) -> float:
        return self.lines.bandwidth

    @property
    def attrs(self) -> dict[str, Any]:
        return {"bandwidth": self.bandwidth}

    @property
    def _cells(self) -> int:
        at_rows = place_atoms(len(self.data)).size if self.covariates.count else 0
        return len(LEVELS) * (len(self.at) + len(self.lines.beta)) + at_rows

    @cached_property
    def at(self) -> Array:
        if self.asked_at is None:
            return self.covariates.places(None, lambda rows: np.ones(len(rows), bool))
        # Lines may be extended, and their bands widen; but not along a constant covariate.
        rows, table = self.covariates.as_rows("at", self.asked_at), self.covariates.table
        if (rows != table[0])[:, np.ptp(table, axis=0) == 0].any():
            raise ValueError(
                "`at` changes a covariate that is constant in the data. Keep its value."
            )
        return rows

    @cached_property
    def axes(self) -> Axes:
        if not self.covariates.count:
            return {"quantile": ("level",)}, {"level": self.levels}
        names = np.array(["intercept", *(f"x{k}" for k in self.covariates.starts)])
        dims = {"quantile": ("at", "level"), "beta": ("coefficient", "level")}
        return dims, {"at": self.at, "level": self.levels, "coefficient": names}

    @cached_property
    def prequential(self) -> float:
        """The summed one-step-ahead log score in the data's units, averaged over the orders.

        The default fit is no recursion, so it is made again each time the rows grow by a quarter.
        A Normal scores the rows before the first fit.
        """
        if self.recursion_score is not None:
            return self.recursion_score
        scores, n = self.start.scores(self.unrounded), len(self.data)
        total = np.sum(self.start.logpdf(self.unrounded) - stats.norm.logpdf(scores))
        orders = list(islice(self.data.orders(), 1 + 5000 // n))
        for order in orders:
            values, design, lines = scores[order], self._design[order], None
            done, end = 0, 10 * design.shape[1]
            while done < n:
                ahead = values[done:end]
                if lines is None:
                    logs = stats.norm.logpdf(ahead, scores.mean(), scores.std())
                else:
                    logs = lines.law(ahead, design[done:end])[0]
                total += logs.sum() / len(orders)
                done, end = end, int(1.25 * end)
                # The first rows may lack a category; the fit before them then serves on.
                with suppress(ValueError):
                    if done < n and np.linalg.matrix_rank(design[:done]) == design.shape[1]:
                        lines = Lines.by_level(design[:done], values[:done], self.bandwidth)
        return float(total)

    def quantile(self, covariates: Any = None) -> Array:
        """The fitted quantiles at ``levels``, for each row of ``covariates`` if there are any."""
        design = design_of(self.covariates, self.covariates.as_rows("covariates", covariates))
        found = self._at_levels(np.sort(design @ self.lines.beta))
        return found if self.covariates.count else found[0]

    def _simulate(
        self, rng: np.random.Generator, draws: int, last: float, kept: int, limit: bool, jax: bool
    ) -> Future:
        n, lines, conditional = len(self.data), self.lines, self.covariates.count > 0
        design = self._design if conditional else self._design[:1]
        directions = design @ lines.steering
        end = max(n + kept, _LITERAL_UNTIL)
        end = int(last) if last < end + 200 else end
        rows = urn(len(design), draws, end - n, rng)
        uniforms, moved = rng.random(rows.shape), np.zeros(rows.shape if kept else (draws, 0))
        shifts, done = np.zeros((draws, *lines.beta.shape), np.float32), n
        while done < end:
            upto = min(int(1.6 * done) + 1, end)
            table = quantile.increments(lines.bandwidth, np.sqrt((done + 1) * upto))
            quantile.walk(shifts, table, n, done, upto, uniforms, rows, design, directions, moved)
            done = upto
        shares = urn_limit(n, rows, rng) if conditional else None
        if end < last:
            root = quantile.remainder(lines.bandwidth, end, last)
            noise = rng.standard_normal((draws * len(lines.beta), len(root)), np.float32) @ root
            noise = noise.reshape(shifts.shape)
            if shares is not None:
                noise = (
                    np.linalg.cholesky([(directions.T * s) @ directions for s in shares]) @ noise
                )
            shifts += noise
        beta = lines.beta + lines.rates * shifts

        found = self._at_levels(np.sort(design_of(self.covariates, self.at) @ beta))
        curves = {"quantile": found if conditional else found[:, 0]}
        if conditional:
            curves["beta"] = self._in_units(_read(beta, special.ndtri(self.levels)))
        imputed = self._imputed(design, rows[:, :kept], uniforms[:, :kept], moved[:, :kept])
        return Future(curves, imputed, rows[:, :kept], self._limit(beta, shares) if limit else None)

    def _imputed(self, design: Array, rows: np.ndarray, uniforms: Array, moved: Array) -> Array:
        """Each step's value: the fitted quantile at its level, plus the shift so far."""
        left, part = _locate(special.ndtri(uniforms))
        scores = (
            moved * self.lines.rates[(uniforms * 200 - 0.5).astype(int).clip(0, len(LEVELS) - 1)]
        )
        for column, curve in zip(design.T, _extended(self.lines.beta), strict=True):
            scores += column[rows] * (curve[left] + part * np.diff(curve)[left])
        return self._values(scores)

    def _limit(self, beta: Array, shares: Array | None) -> Population:
        if shares is None:
            probits, weights = atoms(len(self.data))
            values = self._values(_read(np.sort(beta[:, 0]), probits))
            return Population(np.broadcast_to(weights, values.shape), values)
        # A curve's values have the same law whether or not it is sorted.
        probits = place_atoms(len(self.data))
        left, part = _locate(probits)
        values = np.zeros((len(beta), *probits.shape))
        for column, curves in zip(self._design.T, _extended(beta).swapaxes(0, 1), strict=True):
            values += column[:, None] * (curves[:, left] + part * np.diff(curves)[:, left])
        count = probits.shape[1]
        return Population(
            shares.repeat(count, axis=1) / count,
            self._values(values).reshape(len(beta), -1),
            np.arange(len(self.data)).repeat(count),
        )

    def _in_units(self, beta: Array) -> Array:
        starts = self.covariates.starts.values()
        beta = self.start.scale * beta / np.array([1.0, *(s.scale for s in starts)])[:, None]
        beta[:, 0] += self.start.centre - np.array([s.centre for s in starts]) @ beta[:, 1:]
        return beta

    def _at_levels(self, curves: Array) -> Array:
        if not np.array_equal(self.levels, LEVELS):
            curves = _read(curves, special.ndtri(self.levels))
        return self._values(curves)

    def _values(self, scores: Array) -> Array:
        return self._rounded(self.start.values(scores))

    def _law(self, values: Array, rows: Array) -> tuple[Array, Array]:
        scores = self.start.scores(values)
        logs, cdf = self.lines.law(scores, design_of(self.covariates, rows))
        return logs + self.start.logpdf(values) - stats.norm.logpdf(scores), cdf

    def _draw(self, rng: np.random.Generator, size: int, rows: Array) -> Array:
        curves = np.sort(design_of(self.covariates, rows) @ self.lines.beta)
        return self.start.values(_read(curves, rng.standard_normal((len(rows), size)))).T

    @cached_property
    def _design(self) -> Array:
        return design_of(self.covariates, self.covariates.table)
