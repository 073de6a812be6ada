"""The minimisers of the loss alone: every draw descends from each mode that could win."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from pymc_postbayes._data import Array, resamples
from pymc_postbayes._optimize import Minimum, as_matrix
from pymc_postbayes.martingale.fitting.descent import Fits, Objectives, Well, among, hessian
from pymc_postbayes.martingale.fitting.labels import Labels
from pymc_postbayes.martingale.fitting.risk import Risk
from pymc_postbayes.predictives.base import Population

_TRIALS = 24  # resamples, beyond one for each parameter, that measure the scores' spread
_FEW_ROWS = 5000  # past which the well's sides show whether resamples can leave it
_SWING = 0.9  # of a trial's weights, which stay positive
_ESCAPE = 8.0  # a constrained position's move in the unconstrained space, and in sds too
_FAR = 60.0  # any other's, in sds


class Undetermined(Exception):
    """The loss alone leaves some direction open; the message says why."""


class Wells:
    """The modes of ``risk`` that some resample would prefer, the best first."""

    def __init__(self, risk: Risk, modes: Sequence[Minimum]) -> None:
        self.risk, parameters = risk, risk.parameters
        self.constrained = parameters.constrained
        wells = [self._polish(modes[0])]
        for mode in modes[1:]:
            if self._rivals(mode.theta, [well.theta for well in wells]):
                with suppress(Undetermined):
                    wells.append(self._polish(mode))
        heights = risk.loss(np.array([well.theta for well in wells]))[0] / wells[0].unit ** 2
        self.wells = [wells[k] for k in np.argsort(heights.round(2), kind="stable")]
        self.centre, self.labels = self.wells[0].theta, Labels.of(risk, self.wells[0])
        if len(self.constrained) and len(risk.weights) <= _FEW_ROWS:
            self._require_interior()

    def read(self, population: Population, rng: np.random.Generator) -> tuple[Array, np.ndarray]:
        objectives, draws = self.risk.on(population), np.arange(len(population.weights))
        fits = self._descend(self.wells[0], objectives, len(draws))
        for well in self.wells[1:]:
            other = self._descend(well, objectives, len(draws))
            lower = other.values < fits.values - 1e-3 * well.unit**2
            fits.put(draws, other, other.converged & (lower | ~np.isfinite(fits.values)))
        return self.labels.align(fits.thetas), fits.converged

    def _escaped(self, well: Well, thetas: Array) -> np.ndarray:
        """Which positions have run off, or to the edge of their support."""
        sds = well.unit * np.linalg.norm(well.basis, axis=1)
        limits = _FAR * sds
        limits[self.constrained] = _ESCAPE * np.maximum(sds[self.constrained], 1)
        return np.abs(thetas - well.theta) > limits

    def _require_interior(self) -> None:
        """Resamples must not run to an edge, as a t's degrees of freedom do on Normal data."""
        well, weights = (
            self.wells[0],
            resamples(self.risk.weights, 4 * _TRIALS, np.random.default_rng(0)),
        )
        fits = self._descend(well, self.risk.weighted(weights), len(weights))
        escaped = self._escaped(well, fits.thetas).any(axis=0)[self.constrained]
        if escaped.any():
            names = self.risk.parameters.names(self.constrained[escaped])
            raise Undetermined(f"resamples take {names} to the edge of their support")

    def _descend(self, well: Well, objectives: Objectives, count: int) -> Fits:
        fits = well.resampled(objectives, count)
        if len(outside := np.flatnonzero(self.risk.forbids(fits.thetas))):
            walled = self.risk.walled(among(objectives, outside))
            again = replace(well, kinked=True).resampled(walled, len(outside))
            fits.put(outside, again, np.ones(len(outside), bool))
        if len(lost := np.flatnonzero(self._escaped(well, fits.thetas).any(axis=1))):
            wary = replace(well, reach=0.5)  # a long first step may have leapt over a rim
            again = wary.resampled(among(objectives, lost), len(lost))
            again.converged[self._escaped(well, again.thetas).any(axis=1)] = False
            fits.put(lost, again, np.ones(len(lost), bool))
        return fits

    def _trials(self, thetas: Array, count: int) -> tuple[Array, Array]:
        """The loss at ``thetas`` under ``count`` resamples: (count, thetas[, size])."""
        rng, weights, found = np.random.default_rng(0), self.risk.weights, []
        chunk = max(1, 2**20 // len(weights))
        for first in range(0, count, chunk):
            # Only the mean and the variance matter, and signs are the cheapest to draw.
            signs = 2.0 * rng.integers(2, size=(min(chunk, count - first), len(weights))) - 1
            objectives = self.risk.weighted(
                weights + _SWING * np.minimum(weights, weights**0.5) * signs
            )
            draws = np.arange(len(signs))
            found.append([objectives(np.tile(x, (len(draws), 1)), draws) for x in thetas])
        values, gradients = (
            np.concatenate([np.stack([x[k] for x in part], axis=1) for part in found])
            for k in (0, 1)
        )
        return values, gradients

    def _rivals(self, theta: Array, better: Sequence[Array]) -> bool:
        """Whether a resample might prefer ``theta``. A mirror image of another mode never does."""
        values = self._trials(np.array([theta, *better]), _TRIALS)[0]
        gaps = values[:, :1] - values[:, 1:]
        noise = gaps.std(axis=0)
        distinct = noise > 1e-3 * np.ptp(values[:, 1]) / len(self.risk.weights)
        return bool(
            np.isfinite(gaps).all() and distinct.all() and (gaps.mean(axis=0) < 5 * noise).all()
        )

    def _polish(self, mode: Minimum) -> Well:
        """The well around ``mode`` under the risk's own weights."""
        risk, basis = self.risk, as_matrix(mode.basis)
        line = basis.sum(axis=1, keepdims=True) / np.sqrt(basis.shape[1])
        close, far = (hessian(risk.loss, mode.theta, line, step).item() for step in (1e-4, 0.5))
        rough = not 0.5 * far < close < 2 * far
        rippled = any(x.route == "simulated" for x in risk.terms)
        well = Well(mode.theta, basis, kinked=rough or rippled or any(x.kinked for x in risk.terms))
        for _ in range(4):
            heights, axes = self._curvature(well)
            well = replace(well, basis=well.basis @ axes / np.sqrt(heights))
            well = replace(well, unit=self._unit(well)).guarded(self.constrained)
            [theta], _, [converged] = well.descend(risk.walled(risk.loss), well.theta[None], 1e-4)
            move, well = np.abs(theta - well.theta), replace(well, theta=theta)
            if converged and (move <= 0.3 * well.unit * np.linalg.norm(well.basis, axis=1)).all():
                self._require_sides(well)
                return replace(well, kinked=any(x.kinked for x in risk.terms)) if rippled else well
        raise Undetermined("its minimum lies at infinity or on an edge, as with separated data")

    def _unit(self, well: Well) -> float:
        """The typical sd of a resampled minimiser, in the well's steps."""
        size = well.basis.shape[1]
        slopes = self._trials(well.theta[None], size + _TRIALS)[1][:, 0] @ well.basis
        spread = np.linalg.eigvalsh(np.atleast_2d(np.cov(np.nan_to_num(slopes.T)))) / _SWING**2
        if spread[0] <= 1e-7 * max(spread[-1], 1e-5) and not self._has_few_values(size):
            raise Undetermined("some direction is fitted exactly, whatever the rows' weights")
        return float(np.sqrt(spread.mean())) if spread[-1] > 1e-12 else 1.0

    def _has_few_values(self, size: int) -> bool:
        """Whether the rows are alike and take so few values that their draws lie on a curve."""
        [term, *others] = self.risk.terms
        if others or not (term.law and term.law.identical):
            return False
        return len(np.unique(term.data.values[term.data.weights > 0], axis=0)) <= size

    def _curvature(self, well: Well) -> tuple[Array, Array]:
        """The Hessian's eigenvalues and eigenvectors along the well's basis."""
        for step in (2.0, 8.0, 32.0) if well.kinked else (0.05, 1e-3):
            matrix = hessian(self.risk.loss, well.theta, well.basis, step * well.unit)
            if np.isfinite(matrix).all():
                heights, axes = np.linalg.eigh(matrix)
                if heights[0] > 1e-9 * heights[-1] > 0:
                    return heights, axes
        raise Undetermined("it is flat along some direction, as with collinear covariates")

    def _require_sides(self, well: Well) -> None:
        """The loss must rise on every side, and by more than resampling could undo."""
        loss, parameters = self.risk.loss, self.risk.parameters
        [floor], [slope] = loss(well.theta[None])
        sds = np.linalg.norm(well.basis, axis=1)
        came = np.linalg.lstsq(well.basis / sds[:, None], (well.theta - parameters.start) / sds)[0]
        # The axes, each parameter's profile, the way further down, and the way the search came.
        steps = np.vstack([np.eye(len(came)), well.basis, slope @ well.basis, came])
        steps = steps[steps.any(axis=1)]
        steps /= np.linalg.norm(steps, axis=1, keepdims=True)
        moves = well.unit * np.vstack([steps, -steps]) @ well.basis.T
        near, far = ((loss(well.theta + k * moves)[0] - floor) / well.unit**2 for k in (3, 12))
        if (low := (near < 0.3) | (np.maximum(near, far) < 2.5)).any():
            names = parameters.names([int(np.abs(moves[low][0] / sds).argmax())])
            raise Undetermined(f"it barely rises along {names}, as with separated or too few data")
