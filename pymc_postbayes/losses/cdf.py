"""What KS and CvM share: the model's CDF on both sides of each distinct value."""

from typing import Any, ClassVar

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.censored import CensoredRV
from pymc.distributions.mixture import _BaseMixtureRV
from pytensor.tensor import TensorVariable

from pymc_postbayes._data import Sample
from pymc_postbayes._numerics.cdf_gaps import atom_cdf, atom_gap, gap, gap_rows, sample_gap
from pymc_postbayes._numerics.sorting import merge_rows
from pymc_postbayes._ops import kernel_op
from pymc_postbayes.losses.base import Loss, LossGraph
from pymc_postbayes.losses.inputs import (
    require_one_law,
    require_scalars,
    stands_for_density,
    two_samples,
)
from pymc_postbayes.losses.law import Law


class CDFLoss(Loss):
    """The largest, or the mean square, gap between the data's CDF and the model's."""

    bounded: ClassVar[bool] = True
    _supremum: ClassVar[bool]

    def tabulate(self, data: Sample, law: Law) -> tuple[np.ndarray, ...]:
        require_scalars(self, law.columns)
        values, weights, places = merge_rows(data.values, data.weights)
        return values, weights / data.size, places, np.asarray(data.size)

    def graph(self, law: Law, *tables: TensorVariable) -> LossGraph:
        require_scalars(self, law.columns)
        require_one_law(self, law)
        values, shares, places, size = tables
        supremum = np.array(self._supremum)
        at = law.cdf(values)
        if at is None:
            atoms = law.atoms()
            masses = (atoms.masses / atoms.masses.sum()).astype("float64")
            nodes, spread = atoms.nodes.astype("float64"), np.array(stands_for_density(law, atoms))
            mean = kernel_op(atom_gap, nodes, masses, values, shares, spread, supremum, wrt=2)
            before, at = kernel_op(atom_cdf, values, nodes, masses, spread, values=2, rowwise=True)
        else:
            before = at
            if law.discrete:
                before = law.cdf(values - 1)
            elif isinstance(law.family, CensoredRV | _BaseMixtureRV):  # these may jump too
                before = law.cdf(values - pt.maximum(1e-15 * pt.abs(values), 1e-300))
            mean = kernel_op(gap, before, at, shares, supremum, wrt=2)
        rows = kernel_op(gap_rows, shares, before, at, supremum, rowwise=True)
        return LossGraph(size * mean, rows[places])

    def distance(self, observed: Any, simulated: Any) -> float:
        """D between two samples of scalars."""
        observed, simulated = two_samples(observed, simulated)
        require_scalars(self, observed.shape[1] if observed.ndim > 1 else None)
        observed.sort()
        simulated.sort()
        return sample_gap(observed, simulated, self._supremum)
