"""Evaluating a PyTensor graph for a batch of draws at once, with NumPy and no compile time.

One trial run fixes every shape, so that all index arithmetic is done beforehand. A value that
varies has a leading axis of draws. It keeps axes of length one for as long as it can, which spares
most of the passes over the rows that a gradient's graph spells out.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.logprob.utils import CheckParameterValue
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import toposort
from pytensor.scalar.math import Sigmoid
from pytensor.tensor import basic
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.extra_ops import CumOp, Repeat
from pytensor.tensor.math import Dot
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape

from pymc_postbayes._evaluate import _array_form, _step, evaluate, quick_function
from pymc_postbayes._numerics.dirichlet import pooled

_CELLS = 2**16  # the largest array of one pass; several of these fit in a core's cache

_REDUCTIONS = {
    "Add": np.add,
    "Mul": np.multiply,
    "AND": np.logical_and,
    "OR": np.logical_or,
    "Maximum": np.maximum,
    "Minimum": np.minimum,
}
_MOVES = (Reshape, basic.Join, basic.Split, basic.ExtractDiag, Repeat)


@dataclass(eq=False)
class _Value:
    """A value in the trial run. It has a ``slot`` if it varies from draw to draw."""

    trial: Any
    slot: int | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return np.shape(self.trial)

    def equals(self, number: float) -> bool:
        return self.slot is None and bool(np.all(self.trial == number))


class Batched:
    """``outputs`` as a function of ``inputs`` that each have a new leading axis.

    ``trials`` are values of the inputs without that axis. The last ``shared`` inputs are passed
    without it too. An invalid parameter gives a log-density of -inf, in its own draw only.
    """

    def __init__(
        self,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        trials: Sequence[Any],
        shared: int = 0,
    ) -> None:
        self._steps: list[tuple[Callable[..., Any], list[Any], int]] = []
        self._seen: dict[Any, list[_Value]] = {}
        self._inputs, self._own, self._largest = len(inputs), len(inputs) - shared, 1
        given = [_Value(np.asarray(x), k) for k, x in enumerate(trials)]
        with np.errstate(all="ignore"):
            self._results = self._trace(inputs, outputs, given)
        del self._seen
        needed, self._plan = {x.slot for x in self._results}, []
        for function, reads, slot in reversed(self._steps):
            if slot in needed:
                spent = {k for k in reads if isinstance(k, int)} - needed
                needed |= spent
                self._plan.append((function, reads, slot, spent))
        self._plan.reverse()
        self._chunk = max(1, _CELLS // self._largest)

    def __call__(self, *arguments: np.ndarray) -> list[np.ndarray]:
        draws = len(arguments[0])
        shared = [np.broadcast_to(x, (draws, *np.shape(x))) for x in arguments[self._own :]]
        arguments = (*arguments[: self._own], *shared)
        results = [np.empty((draws, *x.shape)) for x in self._results]
        with np.errstate(all="ignore"):
            for first in range(0, draws, self._chunk):
                part = slice(first, first + self._chunk)
                cells: dict[int, Any] = {k: x[part] for k, x in enumerate(arguments)}
                for function, reads, slot, spent in self._plan:
                    cells[slot] = function(*[cells[k] if type(k) is int else k for k in reads])
                    for k in spent:
                        del cells[k]
                for result, x in zip(results, self._results, strict=True):
                    result[part] = x.trial if x.slot is None else cells[x.slot]
        return results

    def _trace(
        self, inputs: Sequence[Variable], outputs: Sequence[Variable], given: Sequence[_Value]
    ) -> list[_Value]:
        values = dict(zip(inputs, given, strict=True))

        def value(x: Variable) -> _Value:
            if x not in values:
                values[x] = _Value(evaluate(x))
            return values[x]

        for node in toposort(outputs, blockers=inputs):
            reads = [value(x) for x in node.inputs]
            key = (node.op, *map(_identity, reads))
            if key not in self._seen:
                self._seen[key] = self._apply(node, reads)
            for x, result in zip(node.outputs, self._seen[key], strict=True):
                values.setdefault(x, result)
        return [value(x) for x in outputs]

    def _apply(self, node: Apply, reads: list[_Value]) -> list[_Value]:
        op = node.op
        if isinstance(op, OpFromGraph):
            return self._trace(op.inner_inputs, op.inner_outputs, reads)
        trials = _step(node)(*(x.trial for x in reads))
        if all(x.slot is None for x in reads) or isinstance(op, Shape | Shape_i):
            return [_Value(x) for x in trials]
        self._largest = max(self._largest, *map(np.size, trials))
        if isinstance(op, Elemwise) and len(trials) == 1:
            return [self._elementwise(node, reads, trials[0])]
        if isinstance(op, CheckParameterValue):
            return [self._emit(_checked, reads, trials[0])]
        if isinstance(op, SpecifyShape | ViewOp | basic.ScalarFromTensor):
            return reads[:1]
        if isinstance(op, basic.MakeVector):
            return [self._emit(_stacked, reads, trials[0])]
        if isinstance(op, basic.Alloc):
            padding = np.ndim(trials[0]) - len(reads[0].shape)
            return [self._emit(lambda x: _padded(x, padding), reads[:1], trials[0])]
        if (functions := _moves(node, reads)) is None and (rule := _rule(node, reads)):
            functions = [rule]
        if functions:
            return [self._emit(f, reads, x) for f, x in zip(functions, trials, strict=True)]
        together = self._emit(_looped(node, reads), reads, None)
        return [self._emit(lambda xs, k=k: xs[k], [together], x) for k, x in enumerate(trials)]

    def _emit(self, function: Callable[..., Any], reads: Sequence[_Value], trial: Any) -> _Value:
        slot = self._inputs + len(self._steps)
        arguments = [_constant(x.trial) if x.slot is None else x.slot for x in reads]
        self._steps.append((function, arguments, slot))
        return _Value(trial, slot)

    def _elementwise(self, node: Apply, reads: list[_Value], trial: np.ndarray) -> _Value:
        op, form = node.op.scalar_op, _array_form(node.op.scalar_op, len(reads))
        if form is None:
            step = _step(node)
            return self._emit(lambda *xs: step(*np.broadcast_arrays(*xs))[0], reads, trial)
        if isinstance(op, ps.Mul) and any(x.equals(0) for x in reads):
            return _Value(np.zeros_like(trial))
        kept, form = _simplified(op, reads, form)
        if form is None and kept[0].slot is None:
            return _Value(trial)
        if form is None and kept[0].trial.dtype == trial.dtype:
            return _Value(trial, kept[0].slot)
        dtype, form = trial.dtype, form or np.asarray
        if dtype != np.float64:
            kept = [_compact(x) for x in kept]
            return self._emit(lambda *xs: np.asarray(form(*xs), dtype), kept, trial)
        if not isinstance(op, ps.Switch):  # NumPy would work in the inputs' lower precision
            kept = [x if np.result_type(x.trial) == dtype else self._floated(x) for x in kept]
            return self._emit(form, [_compact(x) for x in kept], trial)
        return self._emit(lambda *xs: np.asarray(form(*xs), dtype), [*map(_compact, kept)], trial)

    def _floated(self, x: _Value) -> _Value:
        trial = np.asarray(x.trial, float)
        return _Value(trial) if x.slot is None else self._emit(lambda y: 1.0 * y, [x], trial)


def _identity(x: _Value) -> Any:
    """A key that equal values share, so that nothing is computed twice."""
    if x.slot is None and isinstance(x.trial, np.ndarray) and x.trial.size == 1:
        return x.trial.item(), x.trial.dtype, x.shape
    return x if x.slot is None else (x.slot, x.shape)


def _constant(value: Any) -> Any:
    return np.int64(value) if type(value) is int else value  # a plain int names a slot


def _compact(x: _Value) -> _Value:
    """An array that holds one number, with axes of length one."""
    if x.slot is None and np.size(x.trial) > 1 and x.equals(x.trial.flat[0]):
        return _Value(x.trial[(slice(1),) * x.trial.ndim])
    return x


def _simplified(op: Any, reads: list[_Value], form: Any) -> tuple[list[_Value], Any]:
    """The inputs that matter and a function of them, which is None for a plain copy."""
    if isinstance(op, ps.Second | ps.Identity):
        return reads[-1:], None
    if isinstance(op, ps.Add | ps.Mul):
        product = isinstance(op, ps.Mul)
        kept = [x for x in reads if not x.equals(int(product))]
        join = np.multiply if product else np.add
        return kept, (lambda *xs: reduce(join, sorted(xs, key=np.size))) if kept[1:] else None
    if isinstance(op, ps.Switch):
        if reads[0].slot is None and (reads[0].equals(0) or np.all(reads[0].trial)):
            return [reads[2 if reads[0].equals(0) else 1]], None
        return reads, _switch
    if isinstance(op, ps.Pow | ps.TrueDiv) and reads[1].equals(1):
        return reads[:1], None
    if isinstance(op, ps.Sub) and reads[1].equals(0):
        return reads[:1], None
    if isinstance(op, ps.Pow) and reads[1].equals(2):
        return reads[:1], np.square
    return reads, (lambda x: 1 / (1 + np.exp(-x))) if isinstance(op, Sigmoid) else form


def _switch(condition: np.ndarray, yes: np.ndarray, no: np.ndarray) -> np.ndarray:
    true = np.count_nonzero(condition)
    if 0 < true < condition.size:
        return np.where(condition, yes, no)
    chosen = yes if true else no
    rank = max(condition.ndim, yes.ndim, no.ndim)
    if chosen.ndim == rank:
        return chosen
    draws = next(len(x) for x in (condition, yes, no) if x.ndim == rank)
    return np.broadcast_to(chosen, (draws, *chosen.shape))


def _checked(x: np.ndarray, *conditions: np.ndarray) -> np.ndarray:
    valid = reduce(np.logical_and, conditions)
    return x if np.all(valid) else np.where(valid.T, x.T, -np.inf).T


def _stacked(*scalars: np.ndarray) -> np.ndarray:
    return np.stack(np.broadcast_arrays(*scalars), axis=1)


def _padded(x: np.ndarray, axes: int) -> np.ndarray:
    return x.reshape(len(x), *(1,) * axes, *x.shape[1:])


def _full(x: np.ndarray, core: tuple[int, ...]) -> np.ndarray:
    return x if x.shape[1:] == core else np.broadcast_to(x, (len(x), *core))


def _moves(node: Apply, reads: list[_Value]) -> list[Callable[..., Any]] | None:
    """For an Op that only moves entries about: run it on their positions, and gather by those."""
    op, name = node.op, type(node.op).__name__
    sets = getattr(op, "set_instead_of_inc", False)
    if isinstance(op, _MOVES) or (name.endswith(("Subtensor", "Subtensor1")) and "Inc" not in name):
        many = isinstance(op, basic.Join)
        data = [k for k, x in enumerate(node.inputs) if many and x.dtype == node.outputs[0].dtype]
    elif sets:
        data = [0, 1]
    else:
        return None
    data = data or [0]
    if node.outputs[0].dtype != "float64" or any(
        x.slot is not None for k, x in enumerate(reads) if k not in data
    ):
        return None
    shapes, arguments, count = [x.shape for x in reads], [x.trial for x in reads], 0
    for k in data:
        arguments[k] = count + np.arange(np.size(arguments[k]), dtype=float).reshape(shapes[k])
        count += arguments[k].size
    varies = [x.slot is not None for x in reads]

    def gather(places: np.ndarray) -> Callable[..., Any]:
        def function(*xs: np.ndarray) -> np.ndarray:
            draws = len(xs[varies.index(True)])
            flat = [np.broadcast_to(xs[k], (draws, *shapes[k])).reshape(draws, -1) for k in data]
            return np.take(np.hstack(flat) if flat[1:] else flat[0], places, axis=1, mode="clip")

        return function

    return [gather(np.asarray(x).astype(int)) for x in _step(node)(*arguments)]


def _rule(node: Apply, reads: list[_Value]) -> Callable[..., Any] | None:
    """The batched form of an Op with one output, if it has one."""
    op, cores = getattr(node.op, "core_op", node.op), [x.shape for x in reads]
    varies, name = [x.slot is not None for x in reads], type(op).__name__

    def whole(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *xs: function(
            *(_full(x, core) if v else x for x, core, v in zip(xs, cores, varies, strict=True))
        )

    if isinstance(op, DimShuffle):
        order = [0, *(k + 1 for k in (*op.shuffle, *op.drop))]
        index = (slice(None), *(None if k == "x" else slice(None) for k in op.new_order))
        return lambda x: x.transpose(order)[(..., *(0,) * len(op.drop))][index]
    if isinstance(op, CAReduce) and (
        join := _REDUCTIONS.get(type(op.scalar_op).__name__.removeprefix("Scalar"))
    ):
        axes = tuple(k + 1 for k in (range(len(cores[0])) if op.axis is None else op.axis))
        return lambda x: _reduced(join, x, cores[0], axes)
    if isinstance(op, CumOp) and op.axis is not None:
        accumulate = np.cumsum if op.mode == "add" else np.cumprod
        return whole(lambda x: accumulate(x, op.axis % len(cores[0]) + 1))
    if name in ("Softmax", "LogSoftmax") and op.axis is not None:
        axes = tuple(np.atleast_1d(op.axis) % len(cores[0]) + 1)
        finish = np.exp if name == "Softmax" else np.asarray
        return whole(lambda x: finish(_log_softmax(x, axes, cores[0])))
    if isinstance(op, Dot):
        return whole(_product(cores, varies))
    if name == "Cholesky" and op.lower:
        return whole(_cholesky)
    if name == "SolveTriangular" and not op.unit_diagonal:
        return whole(lambda a, b: _solved(a, b, op.lower, op.b_ndim))
    if "IncSubtensor" in name and op is node.op and not any(varies[2:]):
        return _scatter(node, reads)
    return None


def _reduced(join: np.ufunc, x: np.ndarray, core: tuple[int, ...], axes: tuple[int, ...]) -> Any:
    if join is np.multiply:
        return join.reduce(_full(x, core), axes)
    repeats = np.prod([core[k - 1] // x.shape[k] for k in axes]) if join is np.add else 1
    if len(axes) == 1 and 0 < x.shape[axes[0]] <= 8 and x.dtype != bool:
        total = reduce(join, np.moveaxis(x, axes[0], 0))  # NumPy is slow along a short axis
    else:
        total = join.reduce(x, axes)
    return total if repeats == 1 else total * repeats


def _log_softmax(x: np.ndarray, axes: tuple[int, ...], core: tuple[int, ...]) -> np.ndarray:
    x = x - np.expand_dims(_reduced(np.maximum, x, core, axes), axes)
    return x - np.expand_dims(np.log(_reduced(np.add, np.exp(x), core, axes)), axes)


def _product(cores: list[tuple[int, ...]], varies: list[bool]) -> Callable[..., Any]:
    """A matrix product. Where one side is fixed, all the draws go through one call."""
    left, right = (len(core) for core in cores)

    def product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        if not varies[1] and right <= 2:
            return np.tensordot(a, b, 1)
        if not varies[0] and left <= 2:
            found = np.tensordot(b, a, (1, left - 1))
            return found.swapaxes(1, 2) if left == right == 2 else found
        found = (a[..., None, :] if left == 1 else a) @ (b[..., None] if right == 1 else b)
        return found[..., 0 if left == 1 else slice(None), 0 if right == 1 else slice(None)]

    return product


def _cholesky(a: np.ndarray) -> np.ndarray:
    """The lower factor, which is NaN for a matrix that has none."""
    try:
        return np.linalg.cholesky(a)
    except np.linalg.LinAlgError:
        return np.full_like(a, np.nan) if a.ndim == 2 else np.stack([*map(_cholesky, a)])


def _solved(a: np.ndarray, b: np.ndarray, lower: bool, rank: int) -> np.ndarray:
    """Forward or back substitution, along all leading axes at once."""
    b = b[..., None] if rank == 1 else b
    rows: dict[int, np.ndarray] = {}
    for i in range(a.shape[-1])[:: 1 if lower else -1]:
        rest = b[..., i, :] - sum(a[..., i, j, None] * row for j, row in rows.items())
        rows[i] = rest / a[..., i, i, None]
    found = np.stack([rows[i] for i in sorted(rows)], axis=-2)
    return found[..., 0] if rank == 1 else found


def _scatter(node: Apply, reads: list[_Value]) -> Callable[..., Any] | None:
    """``x[index] += y``. Its gradient in ``y`` tells where each entry goes."""
    x, y = reads[:2]
    if node.op.set_instead_of_inc or node.outputs[0].dtype != "float64":
        return None
    inputs, marks = [v.type() for v in node.inputs], node.outputs[0].type()
    pulled = pt.grad(None, inputs[1], known_grads={node.op(*inputs): marks})
    pull = quick_function([marks, *inputs], pulled)
    trials, size = [v.trial for v in reads], np.size(x.trial)
    if not np.all(pull(np.ones(x.shape), *trials) == 1):  # y is broadcast
        return None
    places = np.ravel(pull(np.arange(size).reshape(x.shape), *trials)).astype(int)
    empty = x.equals(0)

    def function(base: np.ndarray, added: np.ndarray, *_: Any) -> np.ndarray:
        added = added[None] if y.slot is None else _full(added, y.shape)
        flat = np.require(added.reshape(len(added), -1), float, "CW")
        sums = pooled(flat, places, size).reshape(len(added), *x.shape)
        return sums if empty else base + sums

    return function


def _looped(node: Apply, reads: list[_Value]) -> Callable[..., Any]:
    """Any other Op, a draw at a time."""
    step = _step(node)
    cores = {k: x.shape for k, x in enumerate(reads) if x.slot is not None}

    def function(*xs: Any) -> list[np.ndarray]:
        arguments, found = list(xs), []
        columns = {k: _full(xs[k], core) for k, core in cores.items()}
        for draw in range(len(xs[min(cores)])):
            for k, column in columns.items():
                arguments[k] = column[draw, ...]
            found.append(step(*arguments))
        return [np.array(x) for x in zip(*found, strict=True)]

    return function
