"""Every difference between PyMC 5 and PyMC 6, and nothing else."""

from collections.abc import Sequence
from typing import Any

import pymc as pm
from pytensor.graph.basic import Variable
from pytensor.graph.op import Op

PYMC6 = int(pm.__version__.split(".")[0]) >= 6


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
