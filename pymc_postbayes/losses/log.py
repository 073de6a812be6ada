"""The log loss: the likelihood itself."""

from dataclasses import dataclass

import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_postbayes.losses.base import Loss, LossGraph
from pymc_postbayes.losses.law import Law


@dataclass(frozen=True)
class LogLoss(Loss):
    """The negative log-likelihood, ``D = -mean(log p(x_i))``.

    At a learning rate of one this gives the Bayes posterior, and below one the power posterior.
    With ``"auto"`` the posterior takes the sandwich covariance, which holds under a wrong noise
    model. It is not robust to outliers.

    Examples
    --------
    >>> pb.generalize(model, pb.LogLoss(), learning_rate=0.5)  # doctest: +SKIP
    """

    def graph(self, law: Law, *tables: TensorVariable) -> LossGraph:
        values, weights = tables
        rows = -law.logp(values)
        # A row of weight zero is absent, even where the model rules its value out.
        return LossGraph(pt.switch(weights > 0, weights * rows, 0.0).sum(), rows, additive=True)
