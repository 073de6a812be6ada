"""What the user asked of a loss, and what tuning made of it."""

from dataclasses import dataclass
from numbers import Integral, Real

import numpy as np

from pymc_postbayes._data import Array
from pymc_postbayes.losses.base import Loss


@dataclass(frozen=True)
class Settings:
    """The arguments of one ``Generalized`` or ``LossPotential``; the latter has no ``loss``."""

    loss: Loss | None
    learning_rate: float | str = "auto"
    simulations: int | None = None
    target: str = "ideal"
    seed: int = 0
    method: str = "sandwich"

    @property
    def auto(self) -> bool:
        return isinstance(self.learning_rate, str)

    def check(self, name: str) -> None:
        """Refuse arguments that make no sense, speaking of the variable ``name``."""
        rate, count = self.learning_rate, self.simulations
        if not (rate == "auto" if self.auto else isinstance(rate, Real) and 0 <= rate < np.inf):
            raise ValueError(
                f"The learning_rate of {name!r} is {rate!r}. "
                'Pass "auto" or a finite number that is not negative.'
            )
        if self.target not in ("ideal", "averaged"):
            raise ValueError(
                f'The target of {name!r} is {self.target!r}. Pass "ideal" or "averaged".'
            )
        if count is not None and not (isinstance(count, Integral) and count >= 2):
            raise ValueError(f"The simulations of {name!r} are {count!r}. Pass a count from 2 up.")
        if self.target == "averaged" and count is None:
            raise ValueError(
                f'The "averaged" posterior of {name!r} is defined by its number of simulations. '
                "Pass simulations=m."
            )


@dataclass(frozen=True, eq=False)
class Adjustment:
    """A change to a loss, in the offsets ``x = theta - origin`` of some unconstrained parameters.

    The loss is read at ``centre + matrix @ x``, and gains half the square of ``root @ x``.
    """

    indices: np.ndarray
    centre: Array
    matrix: Array
    origin: Array
    root: Array

    def __call__(self, theta: Array) -> Array:
        moved = theta.copy()
        moved[..., self.indices] = self.centre + self._offsets(theta) @ self.matrix.T
        return moved

    def penalty(self, theta: Array) -> Array:
        return 0.5 * ((self._offsets(theta) @ self.root.T) ** 2).sum(axis=-1)

    def pull_back(self, theta: Array, gradient: Array) -> Array:
        """The changed loss's gradient at ``theta``, from the loss's own at the moved point."""
        pulled, slope = gradient.copy(), self.root @ self._offsets(theta) @ self.root
        pulled[self.indices] = gradient[self.indices] @ self.matrix + slope
        return pulled

    def _offsets(self, theta: Array) -> Array:
        return theta[..., self.indices] - self.origin


@dataclass(frozen=True, eq=False)
class Calibration:
    """A learning rate, the adjustment that goes with it, and how they came about."""

    rate: float
    method: str
    reason: str
    adjustment: Adjustment | None = None
