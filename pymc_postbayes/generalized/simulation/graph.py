"""Opening up a symbolic distribution: its noise, its parameters and its number of rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.custom import CustomSymbolicDistRV
from pymc.distributions.shape_utils import change_dist_size
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.op import Op
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType

from pymc_postbayes._evaluate import quick_function


def is_random(node: Apply) -> bool:
    return any(isinstance(x.type, RandomType) for x in node.inputs)


def rebuild(
    outputs: Sequence[Variable],
    known: dict[Variable, Variable],
    change: Callable[[Apply, list[Variable]], Sequence[Variable] | None],
) -> list[Variable]:
    """Copy a graph down to the keys of ``known``; ``change`` may give a node's new outputs."""
    copies = dict(known)
    for node in toposort(outputs, blockers=list(known)):
        inputs = [copies.get(x, x) for x in node.inputs]
        new = change(node, inputs)
        if new is None:
            same = all(a is b for a, b in zip(inputs, node.inputs, strict=True))
            # An Op's inner graph is frozen, and its nodes cannot join another graph.
            new = (node if same and isinstance(node, Apply) else node.op.make_node(*inputs)).outputs
        copies.update(zip(node.outputs, new, strict=True))
    return [copies.get(x, x) for x in outputs]


@dataclass(frozen=True)
class NoiseGraph:
    """A distribution's draws, as plain operations on elementary random variables.

    Attributes
    ----------
    output
        The draws, ``rows`` of them along the first axis.
    params
        What they read besides ``rows`` and noise; none of it is random or constant.
    constants
        The constant arrays that they read.
    """

    output: TensorVariable
    rows: TensorVariable
    params: list[TensorVariable]
    constants: list[TensorVariable]

    @classmethod
    def of(
        cls, dist: TensorVariable, shape: tuple[int, ...], keep: Callable[[Op], bool] | None = None
    ) -> "NoiseGraph":
        """Open ``dist``, whose data have this shape, except for the Ops that ``keep`` accepts.

        Named variables below it belong to the model, and count as parameters.
        """
        rows = pt.lscalar("rows")
        batch = shape[: len(shape) - dist.owner.op.ndim_supp]
        resized = _resize(dist, (rows, *batch[1:])) if batch else dist
        named = {x: x for x in ancestors([resized]) if x.name and x is not resized}

        def inline(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
            if not isinstance(node.op, OpFromGraph) or (keep and keep(node.op)):
                return None
            inner = dict(zip(node.op.inner_inputs, inputs, strict=True))
            return rebuild(node.op.inner_outputs, inner, inline)

        [output] = rebuild([resized], named, inline)
        moving, read = {rows}, {}
        for node in toposort([output], blockers=list(named)):
            if is_random(node) or not moving.isdisjoint(node.inputs):
                moving.update(node.outputs)
                read.update(dict.fromkeys(x for x in node.inputs if x not in moving))
        tensors = [x for x in read if isinstance(x, TensorVariable)]
        fixed = [x for x in tensors if _is_constant(x)]
        return cls(output, rows, [x for x in tensors if x not in fixed], fixed)

    def sampler(self) -> Callable[..., np.ndarray]:
        """Return ``draw(rng, rows, *params)``, which takes all of its randomness from ``rng``."""
        source = _Source()
        params = {x: x.type() for x in self.params}

        def connect(node: Apply, inputs: list[Variable]) -> Sequence[Variable] | None:
            if not is_random(node):
                return None
            if isinstance(node.op, RandomVariable):
                draw = _Draw(node.op, source, node.outputs[1].type)
                return [inputs[0], draw(self.rows, *inputs[1:])]
            inputs = [
                _Spawn(source, x.type)(self.rows) if isinstance(x.type, RandomType) else x
                for x in inputs
            ]
            return node.op.make_node(*inputs).outputs

        [output] = rebuild([self.output], params, connect)
        function = quick_function([self.rows, *params.values()], output)

        def draw(rng: np.random.Generator, rows: int, *values: np.ndarray) -> np.ndarray:
            source.rng = rng
            return function(rows, *values)

        return draw


def _resize(dist: TensorVariable, size: tuple[Any, ...]) -> TensorVariable:
    resized = change_dist_size(dist, size)
    if not isinstance(dist.owner.op, CustomSymbolicDistRV):
        return resized
    # PyMC rebuilds these on the parameters that they were first given, not their present ones.
    params = [x for x in dist.owner.inputs[1:] if not isinstance(x.type, RandomType)]
    new_size, *rest = resized.owner.inputs
    return resized.owner.op(new_size, *params, *rest[len(params) :])


def _is_constant(x: Variable) -> bool:
    return all(v.owner or isinstance(v, Constant) for v in ancestors([x]))


class _Source:
    rng: np.random.Generator


class _Draw(Op):
    """A random variable that advances the source's generator itself, not a copy of it."""

    def __init__(self, variable: RandomVariable, source: _Source, kind: Any) -> None:
        self.variable, self.source, self.kind = variable, source, kind

    def make_node(self, *inputs: Variable) -> Apply:
        return Apply(self, inputs, [self.kind()])

    def perform(self, node: Apply, inputs: Sequence[Any], storage: Sequence[list[Any]]) -> None:
        _, size, *params = inputs
        size = None if size is None else tuple(size.tolist())
        draws = self.variable.rng_fn(self.source.rng, *params, size)
        storage[0][0] = np.asarray(draws, self.kind.dtype)


class _Spawn(Op):
    """A new generator, seeded by the source's, for a loop that draws inside itself."""

    def __init__(self, source: _Source, kind: Any) -> None:
        self.source, self.kind = source, kind

    def make_node(self, rows: Variable) -> Apply:
        return Apply(self, [rows], [self.kind()])

    def perform(self, node: Apply, inputs: Sequence[Any], storage: Sequence[list[Any]]) -> None:
        storage[0][0] = np.random.default_rng(self.source.rng.integers(2**63))
