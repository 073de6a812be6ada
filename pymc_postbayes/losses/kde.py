"""The log score of a kernel density estimate made from simulations."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_postbayes._data import Sample
from pymc_postbayes._numerics.smoothing import smoothed_logs, smoothed_sum
from pymc_postbayes._ops import kernel_op
from pymc_postbayes.losses.base import Loss, LossGraph
from pymc_postbayes.losses.bounds import require_honest_censoring
from pymc_postbayes.losses.inputs import (
    Lengths,
    as_lengths,
    by_column,
    require_variation,
    two_samples,
)
from pymc_postbayes.losses.law import Law

_ROOT_TWO_PI = np.sqrt(2 * np.pi)


@dataclass(frozen=True)
class KDE(Loss):
    """``D = -mean(log q(x_i))``, where q is a Gaussian kernel estimate made from simulations.

    It stands in for the likelihood of a simulator. It is biased at any number of simulations,
    since q is wider than the model and is noisy in the tails, and it is not robust: prefer `MMD`.
    No pilot can make it exact, so it takes 1,024 simulations unless you give `simulations`.

    Parameters
    ----------
    bandwidth
        The kernel's sd in the data's units: one number, or one for each column. The default is
        Silverman's rule on each column of the simulations, so that it follows the parameters.

    References
    ----------
    Turner and Sederberg (2014), A generalized, likelihood-free method for posterior estimation.
    """

    bandwidth: Lengths | None = None

    simulations: ClassVar[int | None] = 1024

    def __post_init__(self) -> None:
        object.__setattr__(self, "bandwidth", as_lengths("bandwidth", self.bandwidth))

    def tabulate(self, data: Sample, law: Law) -> tuple[np.ndarray, ...]:
        return data.values.reshape(len(data.values), -1), data.weights

    def graph(self, law: Law, *tables: TensorVariable) -> LossGraph:
        values, weights = tables
        require_honest_censoring(law)
        atoms = law.atoms()
        nodes = (atoms.nodes if law.columns else atoms.nodes[..., None]).astype("float64")
        masses = (atoms.masses / atoms.masses.sum(axis=-1, keepdims=True)).astype("float64")
        if self.bandwidth is None:
            shares = masses[..., None]
            centred = nodes - (shares * nodes).sum(axis=-2, keepdims=True)
            size = 1 / (shares**2).sum(axis=-2)
            variance = (shares * centred**2).sum(axis=-2) * size / (size - 1)
            width = pt.sqrt(pt.maximum(variance, 1e-200)) * _silverman(size, law.columns or 1)
        else:
            width = pt.as_tensor(by_column("bandwidth", self.bandwidth, law.data.values).ravel())
        constant = pt.log(width * _ROOT_TWO_PI).sum(axis=-1)

        if not law.identical:
            squares = (((nodes - values[:, None]) / width[..., None, :]) ** 2).sum(axis=-1)
            least = squares.min(axis=-1, keepdims=True)
            density = (masses * pt.exp(0.5 * (least - squares))).sum(axis=-1)
            rows = constant + 0.5 * least[:, 0] - pt.log(pt.maximum(density, 1e-300))
            return LossGraph((weights * rows).sum(), rows, additive=True)
        nodes, values = nodes / width, values / width
        total = kernel_op(smoothed_sum, nodes, masses, values, weights, np.float64(0), wrt=3)
        logs = kernel_op(smoothed_logs, values, nodes, masses, rowwise=True)
        return LossGraph(weights.sum() * constant - total, constant - logs)

    def distance(self, observed: Any, simulated: Any) -> float:
        """D for the observed sample, under the estimate from the simulated one."""
        observed, simulated = two_samples(observed, simulated)
        size = len(simulated)
        if self.bandwidth is None:
            sd = require_variation("bandwidth", simulated.std(axis=0)) * np.sqrt(size / (size - 1))
            width = sd * _silverman(size, sd.size)
        else:
            width = by_column("bandwidth", self.bandwidth, observed)
        values, nodes = ((x / width).reshape(len(x), -1) for x in (observed, simulated))
        logs = smoothed_logs(values, nodes, np.full(size, 1 / size))
        return float(np.log(width * _ROOT_TWO_PI).sum() - logs.sum() / len(logs))


def _silverman(size: Any, columns: int) -> Any:
    """The bandwidth over the sd."""
    return (size * (columns + 2) / 4) ** np.float64(-1 / (columns + 4))
