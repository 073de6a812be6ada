"""Keeping the labels of a mixture's components from switching between draws."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice, permutations

import numpy as np

from pymc_postbayes._data import Array
from pymc_postbayes._model import Parameters
from pymc_postbayes.martingale.fitting.descent import Well
from pymc_postbayes.martingale.fitting.risk import Risk

_MOST_COMPONENTS = 5


@dataclass(frozen=True, eq=False)
class Labels:
    """The ``orders`` of the components that leave the loss as it is, less the identity."""

    parameters: Parameters
    orders: Sequence[tuple[int, ...]]
    centre: Array
    scales: Array

    @classmethod
    def of(cls, risk: Risk, well: Well) -> "Labels":
        parameters, scales = risk.parameters, np.linalg.norm(well.basis, axis=1)
        orders = []
        if any(x.is_mixture for x in risk.terms):
            points = well.theta + scales * np.random.default_rng(0).standard_normal(
                (2, len(scales))
            )
            values = _values(parameters, points)
            counts = {x.shape[1] for x in values.values() if x.ndim > 1}
            for count in sorted(counts & set(range(2, _MOST_COMPONENTS + 1))):
                for order in islice(permutations(range(count)), 1, None):
                    both = risk.loss(np.vstack([points, _permuted(parameters, values, order)]))[0]
                    if np.allclose(both[:2], both[2:], rtol=1e-9, atol=0):
                        orders.append(order)
        return cls(parameters, orders, well.theta, scales)

    def align(self, thetas: Array) -> Array:
        """Each of ``thetas``, in the order that brings it nearest to the centre."""
        if not self.orders:
            return thetas
        values = _values(self.parameters, thetas)
        images = np.array([thetas, *(_permuted(self.parameters, values, x) for x in self.orders)])
        distances = np.abs((images - self.centre) / self.scales).sum(axis=2)
        return images[np.nan_to_num(distances, nan=np.inf).argmin(axis=0), np.arange(len(thetas))]


def _values(parameters: Parameters, thetas: Array) -> dict[str, np.ndarray]:
    return parameters.constrain(thetas, [rv.name for rv in parameters.rvs])


def _permuted(
    parameters: Parameters, values: dict[str, np.ndarray], order: tuple[int, ...]
) -> Array:
    return parameters.unconstrain(
        {name: x[:, order] if x.shape[1:2] == (len(order),) else x for name, x in values.items()}
    )
