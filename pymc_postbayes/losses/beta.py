"""The beta divergence, also called the density power divergence."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_postbayes.losses.base import Loss, LossGraph
from pymc_postbayes.losses.inputs import check_between
from pymc_postbayes.losses.law import Law
from pymc_postbayes.losses.power import log_power_integral


@dataclass(frozen=True)
class BetaDivergence(Loss):
    """``D = -mean(p(x_i)^b) / b + integral(p^(1 + b)) / (1 + b)``.

    It is a sum over rows, so regressions work, and it needs the model's density. A row counts in
    proportion to ``p^b``, so that one which the model finds impossible does not count.

    Parameters
    ----------
    beta
        The power b. Near zero the loss is the log loss; larger is more robust and less efficient.

    References
    ----------
    Basu, Harris, Hjort and Jones (1998); Ghosh and Basu (2016) for the posterior.
    """

    beta: float = 0.5

    bounded: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_between("beta", self.beta, 0, np.inf)

    def graph(self, law: Law, *tables: TensorVariable) -> LossGraph:
        values, weights = tables
        b = np.float64(self.beta)
        rows = -pt.exp(b * law.logp(values)) / b + pt.exp(log_power_integral(law, b)) / (1 + b)
        return LossGraph((weights * rows).sum(), rows, additive=True)
