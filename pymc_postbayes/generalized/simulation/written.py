"""A simulator written in PyTensor, as a smooth function of fixed, evenly spread noise."""

import math
from collections.abc import Sequence

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.exceptions import NotConstantValueError
from pymc.logprob.abstract import _icdf
from pymc.logprob.utils import CheckParameterValue
from pymc.pytensorf import constant_fold
from pytensor.compile.ops import ViewOp
from pytensor.gradient import NullTypeGradError, disconnected_grad
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.op import Op
from pytensor.graph.replace import graph_replace, vectorize_graph
from pytensor.graph.traversal import toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor import TensorVariable
from pytensor.tensor.basic import Alloc, Join
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.math import Dot
from pytensor.tensor.random.basic import MvNormalRV
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.shape import Shape, Shape_i, SpecifyShape
from pytensor.tensor.subtensor import Subtensor

from pymc_postbayes.generalized.simulation.graph import NoiseGraph, is_random, rebuild
from pymc_postbayes.generalized.simulation.stratified import midpoints

_ROUNDINGS = (ps.Floor, ps.Ceil, ps.Trunc, ps.RoundHalfToEven, ps.RoundHalfAwayFromZero)
_STEPS = (ps.Sign, ps.IntDiv, ps.Mod, *_ROUNDINGS)
_MARK = 100_003  # a number of rows that no other axis has


class NotSmooth(Exception):
    """The simulator must be run as a black box."""


def smooth_draws(
    dist: TensorVariable, shape: tuple[int, ...], per_row: bool, count: int, seed: int
) -> TensorVariable:
    """Return ``count`` rows, or data sets if ``per_row``, with a gradient in the parameters.

    Raises
    ------
    NotSmooth
        If the noise is discrete or has no quantile function, if the draws jump as a parameter
        moves, or if one row's noise reaches another row.
    """
    graph = NoiseGraph.of(dist, shape, keep=_has_quantiles)
    layouts = _noise_layouts(graph, shape[0] if per_row else _MARK)
    widths = [math.prod(others) for _, others in layouts.values()]
    table = np.split(midpoints(count, sum(widths), seed), np.cumsum(widths)[:-1], axis=1)
    length = shape[0] if per_row else count
    uniforms: dict[Apply, TensorVariable] = {}
    stacked: dict[TensorVariable, TensorVariable] = {}
    for (node, (axis, others)), block in zip(layouts.items(), table, strict=True):
        block = block.reshape(count, *others)
        if per_row:  # every row gets the same noise
            block = np.expand_dims(block, axis + 1)
            uniforms[node] = pt.tensor(dtype="float64", shape=block.shape[1:])
            stacked[uniforms[node]] = pt.constant(block)
        else:
            uniforms[node] = pt.constant(np.moveaxis(block, 0, axis).copy())

    def invert(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
        if node not in uniforms:
            return None
        axis, others = layouts[node]
        draws = _quantiles(node.op, uniforms[node], inputs)
        if per_row:
            draws = pt.broadcast_to(draws, (*others[:axis], length, *others[axis:]))
        return [x if isinstance(x.type, RandomType) else draws for x in node.outputs]

    params = {x: x.type() for x in graph.params}
    [draws] = rebuild(
        [graph.output], {graph.rows: pt.constant(length, dtype="int64")} | params, invert
    )
    draws = vectorize_graph(draws, stacked) if per_row else draws
    if not _has_gradient(draws, list(params.values())):
        raise NotSmooth
    return rebuild([draws], {new: old for old, new in params.items()}, lambda *_: None)[0]


def _has_quantiles(op: Op) -> bool:
    known = _icdf.dispatch(type(op)) is not _icdf.dispatch(object)
    return isinstance(op, MvNormalRV) or (known and bool(getattr(op, "signature", None)))


def _noise_layouts(graph: NoiseGraph, length: int) -> dict[Apply, tuple[int, tuple[int, ...]]]:
    """For each random variable, its axis of rows and the lengths of its other axes."""
    layouts = {}
    axes: dict[Variable, int] = {}  # of everything that noise reaches
    moved = set(graph.params)
    for node in toposort([graph.output], blockers=graph.params + graph.constants):
        if isinstance(node.op, Shape | Shape_i):
            continue
        [output, *rest] = [x for x in node.outputs if not isinstance(x.type, RandomType)]
        noisy = [x for x in node.inputs if x in axes]
        if not moved.isdisjoint(node.inputs):
            moved.update([output, *rest])
        if is_random(node):
            if not (_has_quantiles(node.op) and output.dtype.startswith("float")):
                raise NotSmooth
            shape = _shape(output, graph.rows, length)
            batch = shape[: len(shape) - node.op.ndim_supp]
            if batch.count(length) != 1:
                raise NotSmooth
            axes[output] = axis = batch.index(length)
            layouts[node] = axis, shape[:axis] + shape[axis + 1 :]
        elif noisy:
            found = {_row_axis(node, x, axes[x]) for x in noisy}
            if rest or len(found) > 1 or (output in moved and _jumps(node)):
                raise NotSmooth
            axes[output] = found.pop()
    if axes.get(graph.output) != 0:
        raise NotSmooth
    return layouts


def _shape(x: TensorVariable, rows: TensorVariable, length: int) -> tuple[int, ...]:
    sized = graph_replace(x, {rows: pt.constant(length, dtype="int64")}, strict=False)
    if None not in sized.type.shape:
        return sized.type.shape
    try:
        return tuple(int(n) for n in constant_fold(tuple(sized.shape)))
    except NotConstantValueError:
        raise NotSmooth from None


def _jumps(node: Apply) -> bool:
    whole = not node.outputs[0].dtype.startswith("float")
    return whole or isinstance(getattr(node.op, "scalar_op", None), _STEPS)


def _row_axis(node: Apply, x: TensorVariable, axis: int) -> int:
    """Where an operation puts the rows of its input ``x``, provided that it keeps them apart."""
    op, rank = node.op, node.outputs[0].ndim
    if isinstance(op, Elemwise | SpecifyShape | CheckAndRaise | ViewOp | Alloc):
        return axis + rank - x.ndim
    if isinstance(op, DimShuffle) and axis in op.new_order:
        return op.new_order.index(axis)
    if isinstance(op, CAReduce) and op.axis is not None and axis not in op.axis:
        return axis - sum(other < axis for other in op.axis)
    if isinstance(op, Subtensor) and op.idx_list[axis : axis + 1] in ((), (slice(None),)):
        return axis - sum(not isinstance(index, slice) for index in op.idx_list[:axis])
    if isinstance(op, Join | CumOp):
        along = getattr(op, "axis", getattr(node.inputs[0], "data", None))
        if along is not None and along % rank != axis:
            return axis
    if isinstance(op, Blockwise) and axis < op.batch_ndim(node):
        return axis
    if isinstance(getattr(op, "core_op", op), Dot) and x.ndim == rank >= 2:
        left, right = node.inputs
        if axis == rank - 2 and x is not right or axis == rank - 1 and x is not left:  # noqa: RUF021
            return axis
    raise NotSmooth


def _quantiles(op: Op, u: TensorVariable, inputs: Sequence[Variable]) -> TensorVariable:
    """The random variable ``op(*inputs)`` as a function of the uniforms ``u``."""
    if isinstance(op, MvNormalRV):
        mean, covariance = inputs[2:]
        root = pt.linalg.cholesky(covariance)
        return mean + (root * (-np.sqrt(2) * pt.erfcinv(2 * u))[..., None, :]).sum(axis=-1)

    def at(arguments: Sequence[Variable]) -> TensorVariable:
        value = _icdf(op, u, *arguments)
        if isinstance(value.owner.op, CheckParameterValue):  # NUTS survives NaN, but no error
            value, *valid = value.owner.inputs
            return pt.switch(pt.all(valid), value, np.nan)
        return value

    # Quantiles of the gamma, beta and t families have no derivative in the shape: difference it.
    shapes = [
        i
        for i, x in enumerate(inputs)
        if getattr(x.type, "dtype", "").startswith("float")
        and not isinstance(x, Constant)
        and not _has_gradient(at([*inputs[:i], dummy := x.type(), *inputs[i + 1 :]]), [dummy])
    ]
    held = [disconnected_grad(x) if i in shapes else x for i, x in enumerate(inputs)]
    value = at(held)
    for i in shapes:
        up, down = (at([*held[:i], held[i] * (1 + h), *held[i + 1 :]]) for h in (1e-5, -1e-5))
        value += (inputs[i] - held[i]) * disconnected_grad((up - down) / (2e-5 * held[i]))
    return value


def _has_gradient(value: TensorVariable, params: Sequence[TensorVariable]) -> bool:
    try:
        floats = [x for x in params if x.dtype.startswith("float")]
        pt.grad(value.sum(), floats, disconnected_inputs="ignore")
    except (NotImplementedError, NullTypeGradError):
        return False
    return True
