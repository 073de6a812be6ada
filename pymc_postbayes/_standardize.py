"""A transform that puts a sampler's start, and its jitter, where the posterior is.

Samplers start at the prior's centre plus noise of size one. A bounded loss is flat there, and a
chain that starts on the flat stays on it. Initial values would not cure the noise, and PyMC
cannot copy or intervene on a model that has any.
"""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.distribution import support_point
from pymc.logprob.transforms import Transform
from pytensor.graph.basic import Constant, equal_computations
from pytensor.tensor import TensorVariable

from pymc_postbayes._data import Array


class Standardize(Transform):
    """A variable's own transform, then ``(value - centre) / scale``; chains start at zero.

    Parameters
    ----------
    rv
        The free variable.
    own
        The transform that the user's model gave it, if any.
    centre, scale
        The posterior's mode and width under that transform.
    stranded
        An initial value of the user's from which a chain would not find the data.
    """

    def __init__(
        self, rv: TensorVariable, own: Transform | None, centre: Array, scale: Array, stranded: Any
    ) -> None:
        self.op, self.own, self.stranded = rv.owner.op, own, stranded
        self.centre, self.scale = np.asarray(centre, rv.dtype), np.asarray(scale, rv.dtype)
        self.name = "std" if own is None else f"{own.name}std"
        self.ndim_supp = getattr(own, "ndim_supp", 0)

    def forward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        if self._is_start(value, inputs):
            return pt.zeros(self.centre.shape, self.centre.dtype)
        if self.own is not None:
            value = self.own.forward(value, *inputs)
        return (value - self.centre) / self.scale

    def backward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        value = self.centre + self.scale * value
        return value if self.own is None else self.own.backward(value, *inputs)

    def log_jac_det(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        stretch = pt.zeros_like(value) + np.log(self.scale)
        if self.own is None:
            return stretch
        own = self.own.log_jac_det(self.centre + self.scale * value, *inputs)
        return own + stretch.sum(axis=tuple(range(own.ndim, value.ndim)))

    def _is_start(self, value: Any, inputs: tuple[Any, ...]) -> bool:
        """Whether ``value`` is the very expression that PyMC starts from.

        The test is on the graph, so for every number ``forward`` stays the inverse of ``backward``.
        """
        if not isinstance(value, TensorVariable):
            return False
        if self.stranded is not None and isinstance(value, Constant):
            return bool(np.array_equal(value.data, self.stranded))
        if value.owner is None or not inputs:
            return False
        try:
            start = support_point(self.op.make_node(*inputs).default_output())
        except NotImplementedError:  # PyMC then starts from a draw
            return False
        return equal_computations([value], [start])


def own_transform(transform: Transform | None) -> Transform | None:
    """The transform that the user's model gave a variable."""
    return transform.own if isinstance(transform, Standardize) else transform
