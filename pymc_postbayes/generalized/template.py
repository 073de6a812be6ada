"""A distribution cut out of its model."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.replace import clone_replace, graph_replace
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor import TensorVariable
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.random.op import RandomVariable

from pymc_postbayes._evaluate import evaluate
from pymc_postbayes._host import resolve_shapes


@dataclass(frozen=True, eq=False)
class Template:
    """A distribution, nested ones included, over placeholders for its parameters and seeds.

    PyMC rewrites any distribution that it meets as an input while it builds a log-density, and
    treats a model's variables as random when it derives one. A template is safe from both.
    """

    placeholders: tuple[Variable, ...]
    dist: TensorVariable

    @classmethod
    def cut(
        cls, dist: TensorVariable, variables: Collection[Variable]
    ) -> tuple["Template", list[Variable]]:
        """Split ``dist`` into a template and its inputs, graphs over the model's ``variables``."""
        inside: set[Variable] = set()
        inputs: dict[Variable, None] = {}
        bounds: dict[Variable, Variable] = {}
        for node in toposort([dist], blockers=set(variables) - {dist}):
            if is_random(node.outputs[0]) or not inside.isdisjoint(node.inputs):
                inside.update(node.outputs)
                for padded in (x for x in node.inputs if x not in inside):
                    # Padding stays inside, where it shows each parameter's own rank.
                    x = _unpadded(padded, variables)
                    if not isinstance(x, Constant):
                        inputs[x] = None
                    elif x is not padded and np.isinf(x.data).all():
                        # PyMC knows an absent bound only as a bare constant.
                        bounds[padded] = pt.constant(evaluate(padded))
        placeholders = tuple(x.type() for x in inputs)
        [copy] = clone_replace([dist], dict(zip(inputs, placeholders, strict=True)) | bounds)
        copy.name = None
        return cls(placeholders, copy), list(inputs)

    def fill(self, graphs: Sequence[Variable], inputs: Sequence[Variable]) -> list[Any]:
        """Put ``inputs`` in the place of the placeholders."""
        return substitute(graphs, dict(zip(self.placeholders, inputs, strict=True)))


def substitute(graphs: Sequence[Variable], replacements: dict[Variable, Any]) -> list[Any]:
    """Apply those of the ``replacements`` that ``graphs`` use."""
    used = set(ancestors(graphs, blockers=replacements))
    replacements = {old: new for old, new in replacements.items() if old in used and old is not new}
    return graph_replace(list(graphs), replacements) if replacements else list(graphs)


def without_draws(graphs: Sequence[TensorVariable]) -> list[TensorVariable]:
    """Rewrite ``graphs`` so that they draw no random variable just to learn its shape."""
    return list(resolve_shapes(list(graphs)) if any(map(is_random, ancestors(graphs))) else graphs)


def is_random(x: Variable) -> bool:
    return bool(x.owner) and isinstance(x.owner.op, RandomVariable | SymbolicRandomVariable)


def _unpadded(x: Variable, variables: Collection[Variable]) -> Variable:
    while x.owner and isinstance(x.owner.op, DimShuffle) and x not in variables:
        x = x.owner.inputs[0]
    return x
