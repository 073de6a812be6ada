"""The alpha divergence, and the Hellinger distance among them."""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_postbayes._data import Array, Sample
from pymc_postbayes._numerics.embedding import line_cross
from pymc_postbayes._numerics.radial import GAUSSIAN
from pymc_postbayes._numerics.smoothing import smoothed_logs, smoothed_sum
from pymc_postbayes._numerics.sorting import merge_rows
from pymc_postbayes._ops import kernel_op
from pymc_postbayes.losses.base import Loss, LossGraph
from pymc_postbayes.losses.inputs import (
    as_lengths,
    by_column,
    check_between,
    require_one_law,
    require_scalars,
    require_variation,
    two_samples,
)
from pymc_postbayes.losses.law import Law

# The integration grid's step, in bandwidths.
_STEP = 0.5
# A bandwidth that keeps whole numbers apart, which turns smoothing into counting.
_COUNTING = 0.01


@dataclass(frozen=True)
class AlphaDivergence(Loss):
    """``D = (1 - integral(g^a p^(1 - a))) / (a (1 - a))``, between the data and the model.

    For counts, g holds the data's frequencies. For continuous data it is a Gaussian kernel
    estimate, and the model is smoothed by the same kernel, so that scales are not biased. Rows
    must be scalars that share one distribution.

    Parameters
    ----------
    alpha
        The power a, between zero and one. Near one the loss is the log loss; smaller is more
        robust, and more put off by empty stretches in small samples.
    bandwidth
        The kernel's sd in the data's units. The default is half the data's robust sd, and no
        smoothing for counts.

    References
    ----------
    Basu and Lindsay (1994); Hooker and Vidyashankar (2014) for the posterior.
    """

    alpha: float = 0.5
    bandwidth: float | None = None

    bounded: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_between("alpha", self.alpha, 0, 1)
        object.__setattr__(self, "bandwidth", as_lengths("bandwidth", self.bandwidth))

    def tuned(self, residuals: Sample, law: Law) -> Self:
        require_scalars(self, law.columns)
        require_one_law(self, law)
        return self if law.discrete else self._with_bandwidth(residuals)

    def _with_bandwidth(self, data: Sample) -> Self:
        if self.bandwidth is not None:
            return self
        return replace(self, bandwidth=0.5 * require_variation("bandwidth", data.spread()).item())

    def tabulate(self, data: Sample, law: Law) -> tuple[np.ndarray, ...]:
        require_scalars(self, law.columns)
        return (*self._grid(data), data.values, np.asarray(data.size))

    def _grid(self, data: Sample) -> tuple[Array, Array, Array]:
        """Points near the data, the log of the data's mass at each, and the bandwidth."""
        values, weights, _ = merge_rows(data.values, data.weights)
        shares = weights / data.size
        if self.bandwidth is None:
            return values, np.log(np.maximum(shares, 1e-300)), np.asarray(_COUNTING)
        width = by_column("bandwidth", self.bandwidth, values)
        # The lattice exists only near the data, so that an outlier adds a few points.
        reach = np.ceil(6.5 / np.sqrt(self.alpha) / _STEP)
        cells = np.unique(np.round(values / (_STEP * width)))
        grid = _STEP * np.unique(cells[:, None] + np.arange(-reach, reach + 1))
        logs = smoothed_logs(grid[:, None], values[:, None] / width, shares)
        return grid * width, logs + self._log_cell, width

    @property
    def _log_cell(self) -> float:
        """The log of the mass in a grid cell where the sum of kernels is one."""
        return 0.0 if self.bandwidth is None else float(np.log(_STEP / np.sqrt(2 * np.pi)))

    def graph(self, law: Law, *tables: TensorVariable) -> LossGraph:
        require_scalars(self, law.columns)
        require_one_law(self, law)
        grid, log_data, width, values, size = tables
        a, cell = np.float64(self.alpha), np.float64(self._log_cell)
        coefficients = pt.exp(a * log_data + (1 - a) * cell)
        if law.has_density and (self.bandwidth is None or isinstance(law.family, pm.Normal)):
            if self.bandwidth is None:
                logs = law.logp(grid)
            else:
                variance = 1 + (law.params[1] / width) ** 2
                logs = -0.5 * (((grid - law.params[0]) / width) ** 2 / variance + pt.log(variance))
            overlap = (coefficients * pt.exp((1 - a) * logs)).sum()
        else:
            atoms = law.atoms(local=True)
            nodes, masses = (atoms.nodes / width)[:, None], atoms.masses.astype("float64")
            targets = (grid / width)[:, None]
            overlap = kernel_op(smoothed_sum, nodes, masses, targets, coefficients, 1 - a, wrt=3)
            logs = kernel_op(smoothed_logs, targets, nodes, masses, rowwise=True)

        # Where there are no data the derivative is infinite; a little mass stands in for none.
        ratios = pt.exp((1 - a) * (logs + cell - pt.maximum(log_data, np.log(1e-9))) + cell)
        rows = kernel_op(line_cross, values / width, grid / width, ratios, GAUSSIAN, rowwise=True)
        return LossGraph(size * (1 - overlap) / (a * (1 - a)), -rows / (1 - a))

    def distance(self, observed: Any, simulated: Any) -> float:
        """D between two samples of scalars. If both hold whole numbers only, they are counts."""
        observed, simulated = two_samples(observed, simulated)
        require_scalars(self, observed.shape[1] if observed.ndim > 1 else None)
        data, a = Sample(observed, np.ones(len(observed))), self.alpha
        counts = not (observed % 1).any() and not (simulated % 1).any()
        loss = self if counts else self._with_bandwidth(data)
        grid, log_data, width = loss._grid(data)
        shares = np.full(len(simulated), 1 / len(simulated))
        logs = smoothed_logs(grid[:, None] / width, simulated[:, None] / width, shares)
        overlap = np.exp(a * log_data + (1 - a) * (logs + loss._log_cell)).sum()
        return max(float(1 - overlap), 0.0) / (a * (1 - a))


@dataclass(frozen=True)
class Hellinger(AlphaDivergence):
    """The `AlphaDivergence` at a = 1/2: ``D = 2 integral((sqrt(g) - sqrt(p))^2)``.

    Parameters
    ----------
    bandwidth
        As in `AlphaDivergence`.

    References
    ----------
    Beran (1977), Minimum Hellinger distance estimates for parametric models.
    """

    alpha: float = field(default=0.5, init=False, repr=False)
