"""The Kolmogorov-Smirnov distance."""

from dataclasses import dataclass
from typing import ClassVar

from pymc_postbayes.losses.cdf import CDFLoss


@dataclass(frozen=True)
class KS(CDFLoss):
    """The Kolmogorov-Smirnov distance, ``D = sup |F(x) - F_n(x)|``.

    The supremum runs over both sides of every jump. It has no units, and a share e of outliers
    moves it by e at most. It needs scalar rows that share one distribution.

    Examples
    --------
    >>> round(KS().distance([0, 1, 3], [1, 2, 2, 5]), 5)
    0.41667
    """

    _supremum: ClassVar[bool] = True

    @property
    def kinked(self) -> bool:
        return True
