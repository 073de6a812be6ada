"""The gamma divergence."""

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
class GammaDivergence(Loss):
    """``D = -mean(p(x_i)^g) / g``, divided by ``integral(p^(1 + g))^(g / (1 + g))``.

    It is a sum over rows, so regressions work, and it needs the model's density. It ignores a
    constant factor in that density, so that gross outliers do not even widen the fitted scale.

    Parameters
    ----------
    gamma
        The power g. Near zero the loss is the log loss; larger is more robust and less efficient.

    References
    ----------
    Fujisawa and Eguchi (2008); Hung, Jou and Huang (2018) for this form as a sum.
    """

    gamma: float = 0.5

    bounded: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_between("gamma", self.gamma, 0, np.inf)

    def graph(self, law: Law, *tables: TensorVariable) -> LossGraph:
        values, weights = tables
        g = np.float64(self.gamma)
        rows = -pt.exp(g * (law.logp(values) - log_power_integral(law, g) / (1 + g))) / g
        return LossGraph((weights * rows).sum(), rows, additive=True)
