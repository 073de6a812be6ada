"""Proving that a graph of losses is bounded, by interval arithmetic."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
import pytensor.scalar as ps
from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors, toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.scalar import math as psm
from pytensor.tensor import TensorVariable, subtensor
from pytensor.tensor.basic import Alloc
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.shape import Reshape, SpecifyShape
from pytensor.tensor.special import Softmax
from scipy import special

from pymc_postbayes._model import evaluate

Interval = tuple[float, float]
ANYTHING: Interval = (-np.inf, np.inf)
_MAX_LABEL_PATTERNS = 32
_REARRANGING = (
    Alloc,
    CheckAndRaise,
    DimShuffle,
    Reshape,
    SpecifyShape,
    ViewOp,
    subtensor.AdvancedSubtensor,
    subtensor.Subtensor,
)


def loss_limits(losses: TensorVariable, parameters: TensorVariable, rows: int) -> Interval:
    """Bound ``losses`` over all values of ``parameters`` and all new data.

    An array with an entry for each of the ``rows`` may take any value in new data, unless it
    holds labels (only -1, 0 and 1), which are taken to stay labels. What cannot be proved gives
    infinite limits.
    """
    leaves = {
        x: np.asarray(evaluate(x))
        for x in ancestors([losses])
        if x.owner is None and x is not parameters and isinstance(x, TensorVariable)
    }
    known = {parameters: ANYTHING}
    labels = {}
    for x, value in leaves.items():
        is_label = np.isin(value, (-1, 0, 1)).all()
        if value.size and (is_label or rows not in value.shape):
            known[x] = (float(value.min()), float(value.max()))
        if is_label and value.size == rows:
            labels[x] = value.ravel()
    # Arrays such as y and 1 - y move together, so take each combination that occurs in turn.
    patterns = np.unique(np.array(list(labels.values()), float), axis=1).T if labels else []
    cases = [known]
    if 1 < len(patterns) <= _MAX_LABEL_PATTERNS:
        cases = [known | {x: (v, v) for x, v in zip(labels, p, strict=True)} for p in patterns]
    return _hull(*(end for case in cases for end in _propagate(losses, dict(case))))


def _propagate(output: TensorVariable, known: dict[Variable, Interval]) -> Interval:
    for node in toposort([output]):
        op, result = node.op, node.outputs[0]
        inputs = [known.get(x, ANYTHING) for x in node.inputs]
        if getattr(result.type, "dtype", None) == "bool" or isinstance(op, Softmax):
            known[result] = (0.0, 1.0)
        elif isinstance(op, _REARRANGING):
            known[result] = inputs[0]
        elif isinstance(op, Elemwise):
            kind = type(op.scalar_op)
            if kind is ps.Mul and len(inputs) == 2 and node.inputs[0] is node.inputs[1]:
                kind, inputs = ps.Sqr, inputs[:1]
            if kind is ps.Cast and not result.dtype.startswith("float"):
                kind = ps.Trunc
            with np.errstate(all="ignore"):
                known[result] = _elementwise(kind, inputs)
    return known.get(output, ANYTHING)


def _hull(*values: Any) -> Interval:
    return ANYTHING if np.isnan(values).any() else (float(min(values)), float(max(values)))


def _magnitude(x: Interval) -> Interval:
    return max(x[0], -x[1], 0.0), max(-x[0], x[1])


def _product(x: Interval, y: Interval) -> Interval:
    return _hull(*(a * b if a and b else 0.0 for a in x for b in y))


def _reciprocal(x: Interval) -> Interval:
    return _hull(1 / x[0], 1 / x[1]) if x[0] > 0 or x[1] < 0 else ANYTHING


def _power(x: Interval, exponent: Interval) -> Interval:
    if exponent[0] != exponent[1] or exponent[0] <= 0:
        return ANYTHING
    return _hull(*np.power(_magnitude(x) if exponent[0] % 2 == 0 else x, exponent[0]))


_MONOTONE: dict[type, Callable[..., Any]] = {
    ps.Add: lambda *xs: np.sum(xs, axis=0),
    ps.ArcTan: np.arctan,
    ps.Cast: np.asarray,
    ps.Clip: np.clip,
    ps.Exp: np.exp,
    ps.Expm1: np.expm1,
    ps.Identity: np.asarray,
    ps.Log: np.log,
    ps.Log1p: np.log1p,
    type(ps.maximum): np.maximum,
    type(ps.minimum): np.minimum,
    ps.Neg: np.negative,
    ps.Sign: np.sign,
    ps.Sqrt: np.sqrt,
    ps.Tanh: np.tanh,
    ps.Trunc: np.trunc,
    psm.Erf: special.erf,
    psm.Erfc: special.erfc,
    psm.Sigmoid: special.expit,
    psm.Softplus: lambda x: np.logaddexp(0, x),
}
_OTHER: dict[type, Any] = {
    ps.Abs: _magnitude,
    ps.Cos: lambda x: (-1.0, 1.0),
    ps.Mul: lambda *xs: reduce(_product, xs),
    ps.Pow: _power,
    ps.Reciprocal: _reciprocal,
    ps.Second: lambda _, x: x,
    ps.Sin: lambda x: (-1.0, 1.0),
    ps.Sqr: lambda x: _power(x, (2, 2)),
    ps.Sub: lambda x, y: _hull(x[0] - y[1], x[1] - y[0]),
    ps.Switch: lambda _, x, y: _hull(*x, *y),
    ps.TrueDiv: lambda x, y: _product(x, _reciprocal(y)),
}


def _elementwise(kind: type, inputs: Sequence[Interval]) -> Interval:
    if kind in _MONOTONE:
        return _hull(*_MONOTONE[kind](*map(np.array, inputs)))
    return _OTHER[kind](*inputs) if kind in _OTHER else ANYTHING
