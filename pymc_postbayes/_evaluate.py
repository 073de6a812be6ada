"""Evaluating a PyTensor graph with NumPy, at no compile time.

Tuning evaluates a graph a few thousand times at most, which takes less time than compiling it.
PyTensor's own Python mode is no substitute: it loops over the elements of several common Ops.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytensor.scalar as ps
import scipy
from pymc.logprob.utils import CheckParameterValue
from pytensor.compile import SharedVariable
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.traversal import graph_inputs, toposort
from pytensor.scalar.math import Softplus
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.math import Sum
from pytensor.tensor.random.type import RandomGeneratorType

Step = Callable[..., Sequence[Any]]

_ARRAY_FORMS: dict[type, Callable[..., Any]] = {
    ps.Second: lambda a, b: np.broadcast_to(b, np.broadcast(a, b).shape),
    ps.Cast: np.asarray,
    ps.Identity: np.asarray,
    ps.Clip: np.clip,
    ps.Add: lambda first, *rest: sum(rest, first),
    ps.Mul: lambda *xs: xs[0] * _ARRAY_FORMS[ps.Mul](*xs[1:]) if len(xs) > 1 else xs[0],
    Softplus: lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))),
}


def quick_function(inputs: Sequence[Variable], outputs: Any) -> Callable[..., Any]:
    """Return a function of ``inputs`` that computes ``outputs``, a tensor or a list of them.

    What does not depend on the inputs is computed now, shared variables included. An invalid
    parameter gives a log-density of -inf, as in PyMC. Results may be read-only.
    """
    single = isinstance(outputs, Variable)
    outputs = [outputs] if single else list(outputs)
    slots = {x: i for i, x in enumerate(inputs)}
    memory: list[Any] = [None] * len(inputs)
    varying = set(range(len(inputs)))
    seen: dict[Any, list[int]] = {}
    steps: list[tuple[Step, list[int], list[int]]] = []

    def slot(x: Variable) -> int:
        if x not in slots:
            if not isinstance(x, Constant | SharedVariable):
                raise ValueError(f"The graph needs a value for {x}.")
            slots[x] = len(memory)
            memory.append(x.data if isinstance(x, Constant) else x.get_value(borrow=True))
        return slots[x]

    for node in toposort(outputs, blockers=inputs):
        reads = [slot(x) for x in node.inputs]
        key = (node.op, *reads)
        if key not in seen:
            seen[key] = writes = [len(memory) + i for i in range(len(node.outputs))]
            if varying.isdisjoint(reads):
                with np.errstate(all="ignore"):
                    memory.extend(_step(node)(*(memory[i] for i in reads)))
            else:
                memory.extend([None] * len(writes))
                varying.update(writes)
                steps.append((_step(node), reads, writes))
        for x, i in zip(node.outputs, seen[key], strict=True):
            slots.setdefault(x, i)

    results = [slot(x) for x in outputs]
    last_read = {i: k for k, (_, reads, _) in enumerate(steps) for i in reads if i not in results}
    plan = [
        (step, reads, writes, [i for i in reads if last_read.get(i) == k])
        for k, (step, reads, writes) in enumerate(steps)
    ]
    dtypes = [getattr(x.type, "dtype", None) for x in inputs]

    def function(*arguments: Any) -> Any:
        cells = memory.copy()
        for i, (x, dtype) in enumerate(zip(arguments, dtypes, strict=True)):
            cells[i] = np.asarray(x, dtype) if dtype else x
        with np.errstate(all="ignore"):
            for step, reads, writes, spent in plan:
                for i, value in zip(writes, step(*[cells[i] for i in reads]), strict=True):
                    cells[i] = value
                for i in spent:
                    cells[i] = None
        return cells[results[0]] if single else [cells[i] for i in results]

    return function


def evaluate(outputs: Any) -> Any:
    """The current value of a graph over constants and shared variables."""
    return quick_function([], outputs)()


def rewritten(graphs: Any, rewriter: Any) -> Any:
    """A copy of a graph, or of a list of them, after ``rewriter``, over the same inputs."""
    single = isinstance(graphs, Variable)
    whole = FunctionGraph(outputs=[graphs] if single else list(graphs), copy_inputs=False)
    rewriter.rewrite(whole)
    return whole.outputs[0] if single else whole.outputs


def draw(outputs: Sequence[Variable], count: int, rng: np.random.Generator) -> list[np.ndarray]:
    """``count`` joint draws of random ``outputs``, along a new first axis."""
    seeds = [x for x in graph_inputs(outputs) if isinstance(x.type, RandomGeneratorType)]
    function = quick_function(seeds, outputs)
    draws = [function(*rng.spawn(len(seeds))) for _ in range(count)]
    return [np.array(x) for x in zip(*draws, strict=True)]


def _step(node: Apply) -> Step:
    op = node.op
    if isinstance(op, Elemwise) and (form := _array_form(op.scalar_op, len(node.inputs))):
        dtype = np.dtype(node.outputs[0].dtype)
        if dtype == np.float64 and any(x.dtype != "float64" for x in node.inputs):
            # NumPy would work in the inputs' lower precision.
            return lambda *xs: (np.asarray(form(*(np.asarray(x, dtype) for x in xs))),)
        if dtype == np.float32 and not isinstance(op.scalar_op, ps.Cast):
            return lambda *xs: (np.asarray(form(*(np.asarray(x, dtype) for x in xs)), dtype),)
        return lambda *xs: (np.asarray(form(*xs), dtype),)
    if isinstance(op, Sum):
        return lambda x: (np.asarray(x.sum(op.axis, node.outputs[0].dtype)),)
    if isinstance(op, CheckParameterValue) and op.can_be_replaced_by_ninf:
        return lambda x, *valid: (x if all(valid) else np.full(np.shape(x), -np.inf),)
    if isinstance(op, OpFromGraph):
        return quick_function(op.inner_inputs, op.inner_outputs)

    cells: dict[Variable, list[Any]] = {x: [None] for x in (*node.inputs, *node.outputs)}
    thunk = op.make_thunk(node, cells, {x: [True] for x in cells}, [], impl="py")

    def step(*arguments: Any) -> list[Any]:
        for x, value in zip(node.inputs, arguments, strict=True):
            cells[x][0] = value
        thunk()
        values = [cells[x][0] for x in node.outputs]
        for cell in cells.values():
            cell[0] = None
        return values

    return step


def _array_form(op: ps.ScalarOp, arguments: int) -> Callable[..., Any] | None:
    if type(op) in _ARRAY_FORMS:
        return _ARRAY_FORMS[type(op)]
    name, takes, gives = getattr(op, "nfunc_spec", None) or ("", 0, 0)
    if (takes, gives) != (arguments, 1):
        return None
    module, _, function = name.rpartition(".")
    return getattr(scipy.special if module == "scipy.special" else np, function, None)
