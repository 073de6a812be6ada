"""The Wasserstein distance, sliced in several dimensions."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from scipy.special import ndtr

from pymc_postbayes._data import Array, Sample
from pymc_postbayes._numerics.transport import sample_transport, transport, transport_rows
from pymc_postbayes._ops import kernel_op
from pymc_postbayes.losses.base import Loss, LossGraph
from pymc_postbayes.losses.inputs import (
    Lengths,
    as_lengths,
    balanced_scales,
    by_column,
    check_between,
    require_one_law,
    stands_for_density,
    two_samples,
)
from pymc_postbayes.losses.law import Law

_FEWEST_SLICES = 48


@dataclass(frozen=True)
class Wasserstein(Loss):
    """The p-th power of the Wasserstein distance: the integral of ``|Q(u) - Q_n(u)|^p`` over u.

    Q and Q_n are the quantile functions of the model and the data. In several dimensions D is
    the mean of that over fixed directions, enough to determine a covariance matrix. All rows
    must share one distribution.

    Parameters
    ----------
    p
        The power, at least one. Above one, a single outlier can pull without limit.
    scale
        What each column is divided by, as in `Energy`.

    References
    ----------
    Bernton, Jacob, Gerber and Robert (2019); for slicing, Rabin, Peyré, Delon and Bernot (2011).

    Examples
    --------
    >>> Wasserstein(p=2).distance([0, 1, 3], [1, 2, 2, 5])
    2.0
    """

    p: float = 1
    scale: Lengths | None = None

    def __post_init__(self) -> None:
        check_between("p", self.p, 1, np.inf, closed=True)
        object.__setattr__(self, "scale", as_lengths("scale", self.scale))

    @property
    def kinked(self) -> bool:
        return self.p != 2

    def tuned(self, residuals: Sample, law: Law) -> Self:
        require_one_law(self, law)
        scale = self.scale or balanced_scales(residuals)
        return _OnCounts(self.p, scale) if law.discrete else replace(self, scale=scale)  # type: ignore[return-value]

    def tabulate(self, data: Sample, law: Law) -> tuple[np.ndarray, ...]:
        directions = self._directions(data.values)
        slices = directions @ data.values.reshape(len(data.values), -1).T
        owners = np.argsort(slices, axis=1)
        levels = np.cumsum(data.weights[owners], axis=1)
        values = np.take_along_axis(slices, owners, axis=1)
        return values, levels / levels[:, -1:], owners.T.copy(), directions, np.asarray(data.size)

    def graph(self, law: Law, *tables: TensorVariable) -> LossGraph:
        require_one_law(self, law)
        values, levels, owners, directions, size = tables
        if law.has_density and isinstance(law.family, pm.Normal | pm.MvNormal):
            nodes, masses = _normal_slices(law, directions)
            spread = True
        else:
            atoms = law.atoms()
            nodes = directions @ atoms.nodes.T if law.columns else directions * atoms.nodes
            masses = (atoms.masses / atoms.masses.sum()).astype("float64")
            spread = stands_for_density(law, atoms)
        inputs = nodes, masses, values, levels, np.float64(self.p), np.array(spread)
        rows = kernel_op(transport_rows, owners, *inputs, rowwise=True)
        return LossGraph(size * kernel_op(transport, *inputs, wrt=2), rows)

    def distance(self, observed: Any, simulated: Any) -> float:
        """D between two samples."""
        observed, simulated = two_samples(observed, simulated)
        if observed.ndim == 1 and self.scale is None:
            first, second = observed[None], simulated[None]
        else:
            directions = self._directions(observed)
            first, second = (directions @ x.reshape(len(x), -1).T for x in (observed, simulated))
        first.sort()
        second.sort()
        return sample_transport(first, second, float(self.p))

    def _directions(self, values: Array) -> Array:
        return _unit_directions(values[0].size) / by_column("scale", self.scale or 1.0, values)


class _OnCounts(Wasserstein):
    """Between laws on a lattice the cost grows linearly with the mass moved, whatever p is."""

    @property
    def kinked(self) -> bool:
        return True


@cache
def _unit_directions(columns: int) -> Array:
    """Evenly spread angles in the plane; beyond it, whole orthonormal bases."""
    if columns == 1:
        return np.ones((1, 1))
    if columns == 2:
        angles = np.pi * (np.arange(_FEWEST_SLICES) + 0.5) / _FEWEST_SLICES
        return np.column_stack([np.cos(angles), np.sin(angles)])
    bases = max(-(-_FEWEST_SLICES // columns), columns // 2 + 2)
    noise = np.random.default_rng(0).standard_normal((bases, columns, columns))
    return np.linalg.qr(noise).Q.reshape(-1, columns)


def _normal_slices(law: Law, directions: TensorVariable) -> tuple[TensorVariable, Array]:
    """Every slice of a Normal law is Normal: fine bins that move with its mean and sd."""
    mean, spread = law.params
    if isinstance(law.family, pm.MvNormal):
        variances = ((directions @ spread) * directions).sum(axis=1)
    else:
        variances = ((directions * spread) ** 2).sum(axis=1)
    edges = np.linspace(-6.0, 6.0, 129 if law.columns else 513)
    masses, centres = np.diff(ndtr(edges)), 0.5 * (edges[1:] + edges[:-1])
    centres /= np.sqrt(masses @ centres**2 + (edges[1] - edges[0]) ** 2 / 12)  # unit variance
    nodes = (directions * mean).sum(axis=1)[:, None] + pt.sqrt(variances)[:, None] * centres
    return nodes, masses / masses.sum()
