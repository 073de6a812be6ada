"""The energy distance."""

from dataclasses import dataclass, replace
from typing import Any, Self

from pytensor.tensor import TensorVariable

from pymc_postbayes._data import Array, Sample
from pymc_postbayes._numerics import radial
from pymc_postbayes.losses.base import LossGraph
from pymc_postbayes.losses.inputs import (
    Lengths,
    as_lengths,
    balanced_scales,
    by_column,
    two_samples,
)
from pymc_postbayes.losses.kernel import KernelLoss
from pymc_postbayes.losses.law import Law


@dataclass(frozen=True)
class Energy(KernelLoss):
    """The energy distance, ``D = 2 E|X - Y| - E|X - X'| - E|Y - Y'|``.

    X follows the data and Y the model. Each row adds twice its continuous ranked probability
    score, so regressions work. An outlier's pull is limited, like that on a median.

    Parameters
    ----------
    scale
        What each column is divided by. In a model, the default gives all columns the same
        robust spread, the geometric mean of theirs, so that unlike units do not matter. It
        leaves scalar rows, and the arguments of `distance`, as they are.

    References
    ----------
    Székely and Rizzo (2013), Energy statistics.

    Examples
    --------
    >>> round(Energy().distance([0, 1, 3], [1, 2, 2, 5]), 5)
    0.83333
    """

    scale: Lengths | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "scale", as_lengths("scale", self.scale))

    @property
    def _kind(self) -> int:
        return radial.DISTANCE

    def _width(self, data: Sample) -> Array:
        return by_column("scale", self.scale or 1.0, data.values)

    def tuned(self, residuals: Sample, law: Law) -> Self:
        return self if self.scale else replace(self, scale=balanced_scales(residuals))

    def graph(self, law: Law, *tables: TensorVariable) -> LossGraph:
        scores = self.scores(law, *tables)
        total = scores.own_sum - 2 * scores.cross_sum
        return LossGraph(total, scores.own - 2 * scores.cross, additive=scores.smooth)

    def distance(self, observed: Any, simulated: Any) -> float:
        """D between two samples, with the pairs of a row with itself included."""
        observed, simulated = two_samples(observed, simulated)
        width = by_column("scale", self.scale, observed) if self.scale else 1.0
        data, cross, own = self._means(observed, simulated, width)
        return max(float(data + own - 2 * cross), 0.0)
