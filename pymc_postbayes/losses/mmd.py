"""The maximum mean discrepancy."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad
from pytensor.tensor import TensorVariable

from pymc_postbayes._data import Array, Sample
from pymc_postbayes._numerics import radial
from pymc_postbayes._numerics.spread import median_distance
from pymc_postbayes.losses.base import LossGraph
from pymc_postbayes.losses.inputs import (
    Lengths,
    as_lengths,
    by_column,
    check_between,
    require_variation,
    two_samples,
)
from pymc_postbayes.losses.kernel import KernelLoss
from pymc_postbayes.losses.law import Law

_KERNELS = {"gaussian": radial.GAUSSIAN, "laplace": radial.LAPLACE, "imq": radial.IMQ}
# So narrow that the kernel only tells equal codes from unequal ones.
_BETWEEN_LABELS = 1e-6


@dataclass(frozen=True)
class MMD(KernelLoss):
    """The squared maximum mean discrepancy, ``D = E k(X, X') - 2 E k(X, Y) + E k(Y, Y')``.

    X follows the data and Y the model. In a regression it is the mean of that over the rows,
    each against its own distribution. The loss is bounded, so no observation can pull far.

    Parameters
    ----------
    bandwidth
        The kernel's length l in the data's units: one number, or one for each column. The
        default is the median non-zero distance between rows, or between robust residuals in a
        regression, with each column scaled by its own. For counts it is at least one, and for
        `pm.Categorical` so small that the coding of the labels does not matter.
    kernel
        With r the distance over l: ``"gaussian"``, exp(-r^2 / 2); ``"laplace"``, exp(-r); or
        ``"imq"``, (1 + r^2)^(-1/2).
    outliers
        The largest share of the data that the model may leave unexplained. The model's law is
        scaled by the best mass c between ``1 - outliers`` and one, the same for all rows. With
        zero, the model must spend all its mass, and widens to cover gross outliers.

    References
    ----------
    Chérief-Abdellatif and Alquier (2020), MMD-Bayes. The free mass follows Kanamori and
    Fujisawa (2015).

    Examples
    --------
    >>> round(MMD(bandwidth=1).distance([0, 1, 3], [1, 2, 2, 5]), 5)
    0.26772
    """

    bandwidth: Lengths | None = None
    kernel: str = "gaussian"
    outliers: float = 0.0

    bounded: ClassVar[bool] = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "bandwidth", as_lengths("bandwidth", self.bandwidth))
        if self.kernel not in _KERNELS:
            raise ValueError(f"kernel must be one of {list(_KERNELS)}, but is {self.kernel!r}.")
        check_between("outliers", self.outliers, 0, 1, closed=True)

    @property
    def limits(self) -> tuple[float, float] | None:
        """The range of a row's loss, where that does not depend on the other rows."""
        return None if self.outliers else (-1.0, 1.0)

    @property
    def _kind(self) -> int:
        return _KERNELS[self.kernel]

    def _width(self, data: Sample) -> Array:
        return by_column("bandwidth", self.bandwidth, data.values)

    def tuned(self, residuals: Sample, law: Law) -> Self:
        if self.bandwidth is not None:
            return self
        if isinstance(law.family, pm.Categorical):
            return replace(self, bandwidth=_BETWEEN_LABELS)
        if isinstance(law.family, pm.Bernoulli):
            return replace(self, bandwidth=1.0)
        bandwidth = _default_bandwidth(residuals.values, residuals.weights)
        bandwidth = np.maximum(bandwidth, 1.0) if law.discrete else bandwidth
        return replace(self, bandwidth=as_lengths("bandwidth", bandwidth))

    def graph(self, law: Law, *tables: TensorVariable) -> LossGraph:
        scores = self.scores(law, *tables)
        if not self.outliers:
            total = scores.own_sum - 2 * scores.cross_sum
            return LossGraph(total, scores.own - 2 * scores.cross, additive=scores.smooth)
        # The mass is at its optimum, so that its own change adds nothing to the gradient.
        best = scores.cross_sum / pt.maximum(scores.own_sum, 1e-300)
        mass = disconnected_grad(pt.clip(best, np.float64(1 - self.outliers), 1.0))
        return LossGraph(
            mass * (mass * scores.own_sum - 2 * scores.cross_sum),
            mass * (mass * scores.own - 2 * scores.cross),
        )

    def distance(self, observed: Any, simulated: Any) -> float:
        """D between two samples, with the pairs of a row with itself included."""
        observed, simulated = two_samples(observed, simulated)
        if self.bandwidth is None:
            width = _default_bandwidth(observed, np.ones(len(observed)))
        else:
            width = by_column("bandwidth", self.bandwidth, observed)
        data, cross, own = self._means(observed, simulated, width)
        mass = min(max(cross / own, 1 - self.outliers), 1.0)
        return max(float(data + mass * (mass * own - 2 * cross)), 0.0)


def _default_bandwidth(values: Array, weights: Array) -> Array:
    return require_variation("bandwidth", median_distance(values, weights))


DEFAULT_LOSS = MMD(outliers=0.25)
