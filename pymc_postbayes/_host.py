"""Every difference between PyMC 5 and PyMC 6, and nothing else."""

from collections.abc import Sequence
from typing import Any

import pymc as pm
import pytensor
from pytensor.graph.basic import Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import Op
from pytensor.tensor.basic import infer_shape_db
from pytensor.tensor.rewriting.shape import ShapeFeature

PYMC6 = int(pm.__version__.split(".")[0]) >= 6


def observed_rvs(model: pm.Model) -> list[Variable]:
    """The observed variables. PyMC 5 lists each again after posterior predictive sampling."""
    return list(dict.fromkeys(model.observed_RVs))


def resolve_shapes(graphs: Sequence[Variable]) -> Sequence[Variable]:
    """``graphs``, with each shape read from parameters and not from a draw."""
    if PYMC6:
        return pm.pytensorf.resolve_shapes(graphs)
    whole = FunctionGraph(outputs=list(graphs), features=[ShapeFeature()], copy_inputs=False)
    with pytensor.config.change_flags(cxx="", optdb__max_use_ratio=10):  # folds without compiling
        infer_shape_db.default_query.rewrite(whole)
    return whole.outputs


class DifferentiableOp(Op):
    """An Op that defines ``pullback``, which PyTensor 2 knows as ``L_op``."""

    if not PYMC6:

        def L_op(
            self,
            inputs: Sequence[Variable],
            outputs: Sequence[Variable],
            cotangents: Sequence[Variable],
        ) -> Any:
            return self.pullback(inputs, outputs, cotangents)
