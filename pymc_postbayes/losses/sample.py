"""Any distance between two samples, written by the user in NumPy."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numba
import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.link.numba.dispatch.basic import numba_funcify
from pytensor.tensor import TensorVariable

from pymc_postbayes._data import Array
from pymc_postbayes.losses.base import Loss, LossGraph
from pymc_postbayes.losses.inputs import require_one_law, two_samples
from pymc_postbayes.losses.law import Law


@dataclass(frozen=True)
class SampleLoss(Loss):
    """``D = fn(observed, simulated)``, for any distance between samples or their summaries.

    It has no gradient, so the model is sampled without one. All rows must share one distribution.

    Parameters
    ----------
    fn
        A function of two NumPy arrays that returns one number. Rows lie along the first axis,
        and the two differ in length. It sees weights as repeated rows; fractional ones, such as
        a bootstrap's, are first rounded on a sample four times as large.

    Examples
    --------
    >>> loss = SampleLoss(lambda x, y: (np.median(x) - np.median(y)) ** 2)
    >>> loss.distance([0, 1, 3], [1, 2, 2, 5])
    1.0
    """

    fn: Callable[[Array, Array], float]

    bounded: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if not callable(self.fn):
            raise ValueError(f"fn must be a function of two samples, but is {self.fn!r}.")

    @property
    def kinked(self) -> bool:
        return True  # for all we know

    def graph(self, law: Law, *tables: TensorVariable) -> LossGraph:
        require_one_law(self, law)
        atoms = law.atoms()
        inputs = (*tables, atoms.nodes.astype("float64"), atoms.masses.astype("float64"))
        return LossGraph(_Call(self, False)(*inputs), _Call(self, True)(*inputs))

    def distance(self, observed: Any, simulated: Any) -> float:
        """D between two samples."""
        return self._checked(*two_samples(observed, simulated))

    def _checked(self, observed: Array, simulated: Array) -> float:
        result = np.asarray(self.fn(observed, simulated))
        if result.size != 1 or result.dtype.kind not in "biuf" or not result.item() > -np.inf:
            raise ValueError(
                f"The function of SampleLoss returned {result!r}, for simulations between "
                f"{simulated.min():g} and {simulated.max():g}. It must return one number."
            )
        return float(result.item())


class _Call(Op):
    """n D through the user's function, or by row its change when one more copy is added."""

    __props__ = ("loss", "by_row")

    def __init__(self, loss: SampleLoss, by_row: bool) -> None:
        self.loss, self.by_row = loss, by_row

    def make_node(self, *inputs: TensorVariable) -> Apply:
        return Apply(self, list(inputs), [pt.dvector() if self.by_row else pt.dscalar()])

    def evaluate(self, values: Array, weights: Array, nodes: Array, masses: Array) -> Array:
        if not (np.isfinite(nodes).all() and np.isfinite(masses).all()):
            return np.full(len(values) if self.by_row else (), np.inf)
        observed, simulated = _as_rows(values, weights), _as_draws(nodes, masses)
        distance = self.loss._checked(observed.copy(), simulated.copy())
        if not self.by_row:
            return np.asarray(weights.sum() * distance)
        grown = [
            self.loss._checked(np.concatenate([observed, [row]]), simulated.copy())
            for row in values
        ]
        return (len(observed) + 1) * (np.array(grown) - distance)

    def perform(self, node: Apply, inputs: Sequence[Array], storage: Sequence[list[Any]]) -> None:
        storage[0][0] = self.evaluate(*inputs)


@numba_funcify.register(_Call)
def _for_numba(op: _Call, node: Apply, **kwargs: Any) -> Callable[..., Array]:
    evaluate, result_type = op.evaluate, numba.types.Array(numba.float64, int(op.by_row), "C")

    @numba.njit
    def call(values: Array, weights: Array, nodes: Array, masses: Array) -> Array:
        with numba.objmode(result=result_type):
            result = evaluate(values, weights, nodes, masses)
        return result

    return call


def _as_rows(values: Array, weights: Array) -> Array:
    if not (weights % 1).any():
        return np.repeat(values, weights.astype(int), axis=0)
    ends = np.round(np.cumsum(weights) / weights.sum() * 4 * max(len(weights), weights.sum()))
    return np.repeat(values, np.diff(ends, prepend=0).astype(int), axis=0)


def _as_draws(nodes: Array, masses: Array) -> Array:
    """Simulations as they are; quadrature nodes as evenly spaced quantiles."""
    if masses.min() == masses.max():
        return nodes
    index, count = np.argsort(nodes), 8 * len(nodes)
    nodes, masses = nodes[index], masses[index] / masses.sum()
    levels, ends = (np.arange(count) + 0.5) / count, np.cumsum(masses)
    if not (nodes % 1).any():
        return nodes[np.searchsorted(ends, levels)]
    middles = 0.5 * (nodes[1:] + nodes[:-1])
    return np.interp(levels, np.r_[0.0, ends], np.r_[nodes[0], middles, nodes[-1]])
