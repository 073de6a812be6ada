"""Scores and Fisher information of a model, and steps in its own parameters."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pymc_postbayes._data import Array
from pymc_postbayes._model import Parameters
from pymc_postbayes._optimize import probe
from pymc_postbayes.generalized.target import OverDraws
from pymc_postbayes.martingale.parametric.family import Family

STEP = 0.01  # of difference quotients, in posterior sds
_SIMULATED_CELLS = 100_000
_FINEST = 32


@dataclass(frozen=True, eq=False)
class Chart:
    """Moves unconstrained vectors along straight lines of the model's own, constrained values.

    It is in those that the plug-in update is a martingale.
    """

    parameters: Parameters

    def move(self, thetas: Array, steps: Array) -> Array:
        """Follow ``steps``, which are tangents at ``thetas``; halve any that leaves the support."""
        thetas = np.broadcast_to(thetas, steps.shape)
        moved = thetas + steps
        if not self._curved:
            return moved
        names = [rv.name for rv in self.parameters.rvs]
        lines = list(zip(names, self._values(thetas), self.slopes(thetas, steps), strict=True))
        left: Any = slice(None)
        for length in 0.5 ** np.arange(30):
            ends = {name: x[left] + length * slope[left] for name, x, slope in lines}
            moved[left] = self.parameters.unconstrain(ends)
            if not len(left := np.flatnonzero(~np.isfinite(moved.sum(axis=1)))):
                break
        moved[left] = thetas[left]
        return moved

    def slopes(self, thetas: Array, steps: Array) -> list[Array]:
        """The rate at which each variable changes along ``steps``."""
        ahead, behind = (self._values(thetas + sign * 1e-3 * steps) for sign in (1, -1))
        return [(a - b) / 2e-3 for a, b in zip(ahead, behind, strict=True)]

    @cached_property
    def _curved(self) -> bool:
        return any(x is not None for x in self.parameters.transforms.values())

    @cached_property
    def _values(self) -> OverDraws:
        graphs = self.parameters.express(self.parameters.rvs)
        return OverDraws(self.parameters.vector, graphs, cells=1)


class Scores(NamedTuple):
    """Scores over the cells of all observed variables, for some draws.

    Attributes
    ----------
    values
        Of shape (draws, directions, cells). Within each law they have mean zero.
    counts
        Each cell's expected number of observations, of shape (draws, cells).
    laws
        The law of each cell, numbered across the variables.
    error
        How far the cells are from a distribution whose scores have mean zero.
    """

    values: Array
    counts: Array
    laws: np.ndarray
    error: float

    @property
    def information(self) -> Array:
        return (self.values * self.counts[:, None]) @ self.values.swapaxes(1, 2)


def scores(
    families: Sequence[Family], thetas: Array, nearby: Array, rng: np.random.Generator, count: int
) -> Scores:
    """Scores at ``thetas`` (draws, size), towards the points ``nearby``, one ``STEP`` away."""
    values, counts, laws, error, first = [], [], [], 0.0, 0
    for family in families:
        nodes, masses = family.cells(thetas, rng, count)
        logs = family.logp(np.concatenate([thetas[:, None], nearby], axis=1), nodes)
        with np.errstate(all="ignore"):
            slopes = logs[:, 1:]
            slopes -= logs[:, :1]
            slopes /= STEP
            if not np.isfinite(slopes.sum()):
                slopes[~np.isfinite(slopes)] = 0
            totals = masses.sum(axis=2, keepdims=True)
            masses = masses / totals
            means = np.einsum("dalk,dlk->dal", slopes, masses)
        if family.by_quadrature or family.identical:  # a few simulations would lose variance
            slopes -= means[..., None]
        shares = family.frequencies / family.data.size
        drift = np.abs(means @ shares).max() * np.sqrt(family.data.size)
        error = max(error, drift, (np.abs(totals[..., 0] - 1) @ shares).max())
        values.append(slopes.reshape(*slopes.shape[:2], -1))
        counts.append((masses * family.frequencies[:, None]).reshape(len(thetas), -1))
        laws.append(first + np.arange(len(shares)).repeat(masses.shape[2]))
        first += len(shares)
    joint = values[0] if len(values) == 1 else np.concatenate(values, axis=2)
    return Scores(joint, np.hstack(counts), np.hstack(laws), float(error))


@dataclass(frozen=True, eq=False)
class Information:
    """The model around its estimate ``centre``.

    The columns of ``basis`` whiten the Fisher information of all the data. A point ``z`` is the
    end of the straight line from the centre along ``basis @ z``.
    """

    families: Sequence[Family]
    chart: Chart
    centre: Array
    basis: Array

    @classmethod
    def at(cls, families: Sequence[Family], centre: Array) -> "Information":
        """Find the basis, and enough nodes; or refuse a model that has no Fisher information."""

        def objective(theta: Array) -> tuple[float, None]:
            logs = [(x.observed_logp(theta[None])[0], x.data.weights) for x in families]
            return -sum(np.where(np.isfinite(x), x, 0) @ w for x, w in logs), None

        scales = probe(objective, centre, list(np.arange(len(centre))[:, None]))
        found = cls(families, Chart(families[0].parameters), centre, np.diag(scales))
        origin, whitenings = np.zeros(len(centre)), 0
        while True:
            here = found.scores(origin)
            heights, axes = np.linalg.eigh(np.nan_to_num(here.information[0]))
            settled = heights[0] > 0.01 * heights[-1] and 0.01 < heights[-1] < 100
            if not here.error < 0.02 and (settled or not whitenings):
                found = found._refined()
                continue
            if whitenings == 6 or heights[-1] <= 0:
                names = found.chart.parameters.names([np.abs(axes[:, 0]).argmax()])
                raise ValueError(
                    f"The model's Fisher information is singular at the estimate, along {names}, "
                    "so a plug-in update has no step size. Use BayesianBootstrap or pm.sample."
                )
            basis = found.basis @ axes / np.sqrt(np.maximum(heights, 1e-8 * heights[-1]))
            found, whitenings = replace(found, basis=basis), whitenings + 1
            if settled:
                return found

    def _refined(self) -> "Information":
        families = [replace(x, refinement=2 * x.refinement) for x in self.families]
        if families[0].refinement > _FINEST or not any(x.by_quadrature for x in families):
            raise ValueError(
                f"The scores of {[x.term.name for x in families]} do not have mean zero, as when "
                "the support depends on a parameter, so a plug-in update would drift. Use "
                "PosteriorPredictive or pm.sample."
            )
        return replace(self, families=families)

    def points(self, z: Array) -> Array:
        return self.chart.move(self.centre, z @ self.basis.T)

    def scores(self, z: Array) -> Scores:
        """The scores at the point ``z``, along the basis. Simulations share their noise."""
        points = self.points(z + STEP * np.eye(len(z) + 1, len(z), -1))
        rng = np.random.default_rng(0)
        return scores(self.families, points[:1], points[None, 1:], rng, _SIMULATED_CELLS)

    def skews(self) -> tuple[Array, int]:
        """The skewness of each scalar in the plug-in limit, to first order; and the cells' number.

        It is the expected third derivative of the log-likelihood along the line on which that
        scalar moves most, which Bartlett's identity gives from the first two.
        """
        size = len(self.centre)
        slopes = self.chart.slopes(self.centre[None], self.basis.T)
        lines = np.hstack([x.reshape(size, -1) for x in slopes]).T
        lengths = np.linalg.norm(lines, axis=1)
        lines = lines[lengths > 0] / lengths[lengths > 0, None]
        ends = self.points(STEP * np.vstack([lines, -lines])).reshape(2, -1, size)
        found, cells, centre = np.zeros(len(lines)), 0, self.centre[None]
        for family in self.families:
            nodes, masses = family.cells(centre, np.random.default_rng(0), _SIMULATED_CELLS)
            counts = (masses[0] * family.frequencies[:, None]).ravel()
            here, cells = family.logp(centre[None], nodes).ravel(), cells + len(counts)
            for k in range(len(lines)):
                with np.errstate(all="ignore"):
                    ahead, behind = family.logp(ends[None, :, k], nodes).reshape(2, -1) - here
                    first, second = (ahead - behind) / (2 * STEP), (ahead + behind) / STEP**2
                    third = first * (first * first + 3 * second)
                found[k] -= np.where(np.isfinite(third), third, 0) @ counts
        return found, cells

    def cumulants(self) -> tuple[Array, Array]:
        """Two tensors: the scores' third moments, and the symmetrised slope of the information."""
        size = len(self.centre)
        here = self.scores(np.zeros(size))
        values, counts = here.values[0], here.counts[0]
        moments = np.array([(values * (counts * row)) @ values.T for row in values])
        ahead, behind = (
            np.array([self.scores(sign * z).information[0] for z in np.eye(size)])
            for sign in (0.25, -0.25)
        )
        slope = (ahead - behind) / 0.5
        return moments, slope + slope.transpose(1, 2, 0) + slope.transpose(2, 0, 1)
