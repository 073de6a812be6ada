"""Gradients for graphs that we evaluate ourselves, without PyTensor's rewrites to steady them."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import NullTypeGradError
from pytensor.graph.basic import Variable
from pytensor.graph.rewriting.basic import in2out
from pytensor.graph.traversal import toposort
from pytensor.scalar import Mul, TrueDiv
from pytensor.tensor import TensorVariable
from pytensor.tensor.rewriting.math import (
    log1msigm_to_softplus,
    log1p_neg_sigmoid,
    logsigm_to_softplus,
)

from pymc_postbayes._evaluate import rewritten

_STABLE_LOGITS = in2out(logsigm_to_softplus, log1msigm_to_softplus, log1p_neg_sigmoid)


def stabilized(graph: TensorVariable) -> TensorVariable:
    """``graph`` with the logs of sigmoids in a form that does not overflow."""
    return rewritten(graph, _STABLE_LOGITS)


def with_gradient(value: TensorVariable, vector: TensorVariable) -> list[TensorVariable]:
    """``value``, and its gradient in ``vector`` if it has one."""
    value = stabilized(value)
    try:
        return [value, pt.grad(value, vector, disconnected_inputs="ignore")]
    except (NotImplementedError, NullTypeGradError):
        return [value]


def mended(build: Callable[[Any], Any], outputs: Sequence[TensorVariable]) -> Callable[..., Any]:
    """``build(outputs)``, a function for the ``outputs`` of :func:`with_gradient`.

    An overflow in the branch of a switch that is not taken reaches a gradient as zero times
    infinity. From the first time that happens, a slower graph is used in which zero wins.
    """
    functions = [build(outputs)]

    def function(*arguments: Any) -> Any:
        value, gradient = found = functions[-1](*arguments)
        if len(functions) == 1 and (np.isfinite(value) & np.isnan(gradient).any(axis=-1)).any():
            functions.append(build([outputs[0], _zero_wins(outputs[1], outputs[0])]))
            return functions[-1](*arguments)
        return found

    return function if len(outputs) == 2 else functions[0]


def _zero_wins(gradient: TensorVariable, value: TensorVariable) -> TensorVariable:
    forward, new = set(toposort([value])), dict[Variable, Variable]()
    for node in (x for x in toposort([gradient]) if x not in forward):
        inputs = [new.get(x, x) for x in node.inputs]
        outputs = list(node.clone_with_new_inputs(inputs).outputs)
        if isinstance(op := getattr(node.op, "scalar_op", None), Mul | TrueDiv):
            zeros = [pt.eq(x, 0) for x in (inputs if isinstance(op, Mul) else inputs[:1])]
            outputs = [pt.switch(reduce(pt.or_, zeros), 0, outputs[0]).astype(outputs[0].dtype)]
        new.update(zip(node.outputs, outputs, strict=True))
    return new.get(gradient, gradient)
