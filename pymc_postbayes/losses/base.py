"""The protocol that every loss follows, ours and the user's alike."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from pytensor.tensor import TensorVariable

from pymc_postbayes._data import Sample
from pymc_postbayes.losses.law import Law


@dataclass(frozen=True)
class LossGraph:
    """A loss as graphs over a law's parameters.

    Attributes
    ----------
    total
        n D, up to terms without parameters. Samplers read this alone, with its gradient.
    rows
        The derivative of ``total`` in each row's frequency, up to a term that all rows share. For
        a sum over rows it is each row's loss. Calibration and leave-one-out read it, by value.
    additive
        Whether ``total`` is exactly ``weights @ rows``, with ``rows`` differentiable and free of
        the weights. Resampling is then batched.
    """

    total: TensorVariable
    rows: TensorVariable
    additive: bool = False


class Loss(ABC):
    """A discrepancy D between data and a model. Subclasses are frozen dataclasses.

    Only :meth:`graph` is required. A loss that cannot treat a law raises ``ValueError`` there,
    naming what would work; the variable's name is added for it.

    Attributes
    ----------
    bounded
        Whether the loss goes flat far from the data, so that chains must start near them.
    kinked
        Whether its population value has a corner at the minimum, so that no Hessian exists.
    normalized
        Whether the law's density must integrate to one. If not, nothing but this loss is used to
        find its minimum.
    simulations
        How many to take unless the user says, for a loss that no number makes exact.
    """

    bounded: ClassVar[bool] = False
    normalized: ClassVar[bool] = True
    simulations: ClassVar[int | None] = None

    @property
    def kinked(self) -> bool:
        return False

    def tuned(self, residuals: Sample, law: Law) -> Self:
        """Return a copy with the settings that depend on the data filled in.

        ``residuals`` are the data where all rows share one law, and else the data less their
        robustly fitted centres. A ``bandwidth`` attribute of the copy is recorded in the model.
        """
        return self

    def tabulate(self, data: Sample, law: Law) -> tuple[np.ndarray, ...]:
        """Work out, once, what depends on the data alone.

        Resampling calls this for every draw, with other weights and perhaps other values, and
        feeds the result to one compiled graph: the arrays may change length, but not rank or type.
        """
        return data.values, data.weights

    @abstractmethod
    def graph(self, law: Law, *tables: TensorVariable) -> LossGraph:
        """Build the loss of ``law``, given placeholders for the arrays of :meth:`tabulate`."""
