"""Minimising many objectives at once, all from what is known of one of them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from pymc_postbayes._data import Array
from pymc_postbayes._numerics.descent import CONVERGED, RUNNING, STATUS, VALUE, advance

# (thetas, the draws that they belong to) -> (values, gradients). A convex objective may give no
# values.
Objectives = Callable[[Array, np.ndarray], tuple[Array | None, Array]]

TOLERANCE = 3e-3  # in posterior sds; the step that follows the test gains another factor of five


class Fits(NamedTuple):
    """Where each draw's search ended."""

    thetas: Array
    values: Array
    converged: np.ndarray

    def put(self, draws: np.ndarray, other: "Fits", chosen: np.ndarray) -> None:
        """Take the ``chosen`` of ``other``, which holds these ``draws``."""
        for mine, theirs in zip(self, other, strict=True):
            mine[draws[chosen]] = theirs[chosen]


@dataclass(frozen=True, eq=False)
class Well:
    """A minimum of the full data's objective, and its shape.

    Attributes
    ----------
    basis
        Columns that whiten the Hessian. Nothing moves but along them.
    unit
        The sd of a resampled minimiser along them, which is about one for a likelihood.
    reach
        The longest first trial along them, which keeps a scale from leaping onto a plateau.
    kinked
        Whether the gradient jumps.
    """

    theta: Array
    basis: Array
    unit: float = 1.0
    reach: float = 30.0
    kinked: bool = False

    def guarded(self, constrained: np.ndarray) -> Self:
        """With first trials that change no ``constrained`` position by much more than one."""
        widest = np.linalg.norm(self.basis[constrained], axis=1).max(initial=0) * self.unit
        return replace(self, reach=1 / max(widest, 1 / 30))

    def descend(
        self, objectives: Objectives, starts: Array, tolerance: float = TOLERANCE, steps: int = 0
    ) -> Fits:
        """The minimum that each draw's start leads to. One that resists is tried again."""
        steps = steps or 150 + 30 * self.basis.shape[1] * (self.kinked or self.basis.shape[1] < 10)
        fits = self._search(objectives, starts, tolerance, steps, self.kinked)
        again = np.flatnonzero(~fits.converged & np.isfinite(fits.values))
        if len(again):
            # With a fresh memory, and no faith in smoothness.
            more = self._search(
                among(objectives, again), fits.thetas[again], tolerance, steps, True
            )
            fits.put(again, more, np.isfinite(more.values))
        return fits

    def resampled(self, objectives: Objectives, count: int, tolerance: float = TOLERANCE) -> Fits:
        """The minima of ``count`` objectives, each sought from the well's own."""
        return self.descend(objectives, np.tile(self.theta, (count, 1)), tolerance)

    def _search(
        self, objectives: Objectives, starts: Array, tolerance: float, steps: int, kinked: bool
    ) -> Fits:
        (draws, _), size, unit = starts.shape, self.basis.shape[1], self.unit
        vectors, scalars = np.zeros((4, draws, size)), np.zeros((draws, 7))
        history = np.empty((min(20 + size * (6 if kinked else 1), 100), 2, draws, size))
        forward, backward = unit * self.basis.T, self.basis / unit
        active = np.arange(draws)
        for _ in range(steps):
            values, gradients = objectives(starts[active] + vectors[3, active] @ forward, active)
            convex = values is None
            with np.errstate(all="ignore"):
                heights = np.zeros(len(active)) if values is None else values / unit**2
                slopes = gradients @ backward
            state = vectors, scalars, history
            advance(active, heights, slopes, *state, tolerance, self.reach, kinked, convex)
            active = active[scalars[active, STATUS] == RUNNING]
            if not len(active):
                break
        values = scalars[:, VALUE] * unit**2
        return Fits(starts + vectors[0] @ forward, values, scalars[:, STATUS] == CONVERGED)


def among(objectives: Objectives, draws: np.ndarray) -> Objectives:
    """The objectives of some draws, numbered from zero."""
    return lambda thetas, active: objectives(thetas, draws[active])


def hessian(objectives: Objectives, theta: Array, basis: Array, step: float) -> Array:
    """The first objective's Hessian along ``basis``, as secants across ``step`` either way."""
    steps = step * basis.T
    gradients = objectives(theta + np.vstack([steps, -steps]), np.zeros(2 * len(steps), int))[1]
    with np.errstate(all="ignore"):
        found = (gradients[: len(steps)] - gradients[len(steps) :]) @ basis / (2 * step)
        return (found + found.T) / 2
