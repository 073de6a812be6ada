"""The bounds of censored and truncated laws."""

import numpy as np
import pymc as pm
from pymc.distributions.censored import CensoredRV
from pymc.distributions.distribution import SymbolicRandomVariable
from pymc.distributions.truncated import TruncatedRV
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors, explicit_graph_inputs
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.op import RandomVariable

from pymc_postbayes._data import Array
from pymc_postbayes._evaluate import evaluate
from pymc_postbayes.losses.law import Law


def unbounded(dist: TensorVariable) -> tuple[TensorVariable, list[TensorVariable]]:
    """The law before it was censored or truncated, and its two bounds if it has any."""
    op, inputs = dist.owner.op, dist.owner.inputs
    if isinstance(op, CensoredRV):
        return inputs[0], inputs[1:]
    if isinstance(op, TruncatedRV):
        return op.base_rv_op.make_node(*inputs[:-2]).default_output(), inputs[-2:]
    if isinstance(op, pm.TruncatedNormal):
        return pm.Normal.dist(*inputs[-4:-2]), inputs[-2:]
    return dist, []


def fixed_value(law: Law, bound: TensorVariable) -> Array | None:
    """The value of a bound, or None if it moves with the model's parameters."""
    [graph] = graph_replace([bound], law.inputs, strict=False)
    ops = (x.owner.op for x in ancestors([graph]) if x.owner)
    random = any(isinstance(op, RandomVariable | SymbolicRandomVariable) for op in ops)
    return None if random or list(explicit_graph_inputs(graph)) else evaluate(graph)


def require_honest_censoring(law: Law) -> None:
    """Refuse bounds that were written to fit the outcomes.

    The likelihood of an uncensored row does not read its bound, so users often leave that one
    infinite. Every other loss compares the row with its whole law, bound included.
    """
    if law.identical or not isinstance(law.family, CensoredRV):
        return
    values = law.data.values
    for bound in (fixed_value(law, x) for x in unbounded(law.dist)[1]):
        if bound is None:
            continue
        bound = np.broadcast_to(bound, law.shape).reshape(values.shape)
        hit = bound == values
        others, gaps = bound[~hit], (bound - values)[~hit]
        if not hit.any() or not others.size:
            continue
        placeholder = (others == others[0]).all() and others[0] not in bound[hit]
        follows = len(np.unique(others)) > 2 and np.allclose(gaps, gaps[0], rtol=1e-6, atol=0)
        if placeholder or follows:
            raise ValueError(
                "only its censored rows have real bounds, so the bounds give away the outcomes "
                "and this loss would be biased. Give every row the bound at which it would have "
                "been censored, or use pb.LogLoss()."
            )
