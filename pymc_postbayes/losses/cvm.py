"""The Cramér-von Mises distance."""

from dataclasses import dataclass
from typing import ClassVar

from pymc_postbayes.losses.cdf import CDFLoss


@dataclass(frozen=True)
class CvM(CDFLoss):
    """The Cramér-von Mises distance, ``D = mean((F(x_i) - F_n(x_i))^2)``.

    Both CDFs are taken halfway up any jump. It is smooth, bounded and free of units, and needs
    scalar rows that share one distribution.

    Examples
    --------
    >>> round(CvM().distance([0, 1, 3], [1, 2, 2, 5]), 6)
    0.058449
    """

    _supremum: ClassVar[bool] = False
