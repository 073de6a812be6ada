"""How leaving data out reweights a fit's draws.

A unit is what is left out at a time: one row, or a group of rows.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from pymc_postbayes._data import Array
from pymc_postbayes.generalized.fitted import Fitted
from pymc_postbayes.generalized.target import Target

# The log-weights of some units, of shape (draws, units).
LogWeights = Callable[[np.ndarray], Array]

_MAX_EXACT_UNITS = 300  # past this many, one unit is too small a change to bend a loss
_LINEAR_ERROR = 0.02  # in nats
_MAX_SHIFT = 0.3  # in sds: the farthest move for which one Newton step is trusted
_MAX_TILTED_CELLS = 5e7


@dataclass(frozen=True)
class Units:
    """For each term: its rows' units, and the frequency that goes when a row's unit is left out.

    A row of a term that is not scored belongs to no unit, and loses nothing.
    """

    labels: Sequence[np.ndarray]
    amounts: Sequence[Array]
    count: int

    def sums(self, k: int) -> sparse.csr_array:
        """The matrix that adds term ``k``'s rows up by unit."""
        labels, amounts = self.labels[k], self.amounts[k]
        return sparse.csr_array(
            (amounts, (labels, np.arange(len(labels)))), (self.count, len(labels))
        )

    def rows(self, k: int, chosen: np.ndarray) -> np.ndarray:
        """The rows of term ``k`` that go with the ``chosen`` units."""
        return np.flatnonzero(np.isin(self.labels[k], chosen) & (self.amounts[k] > 0))

    def remaining(self, weights: Sequence[Array], omitted: np.ndarray) -> list[Array]:
        """The terms' frequencies without the ``omitted`` units."""
        return [
            own - amounts * np.isin(labels, omitted)
            for own, labels, amounts in zip(weights, self.labels, self.amounts, strict=True)
        ]


def by_loss(target: Target, thetas: Array, units: Units) -> LogWeights:
    """Leaving a unit out multiplies ``prior * exp(-loss)`` by ``exp`` of the loss that it held."""

    def linear(chosen: np.ndarray, thetas: Array = thetas) -> Array:
        return _unit_losses(target, thetas, units, chosen)

    def exact(chosen: np.ndarray, thetas: Array = thetas) -> Array:
        changed = (target.changed(weights=units.remaining(target.weights, u)) for u in chosen)
        return target.loss(thetas)[:, None] - np.column_stack([x.loss(thetas) for x in changed])

    if all(term.additive for term in target.terms) or units.count > _MAX_EXACT_UNITS:
        return linear
    few = thetas[:: max(1, len(thetas) // 64)]
    order = np.argsort(linear(np.arange(units.count), few).std(axis=0))
    probes = order[np.linspace(0, units.count - 1, 6).astype(int)]
    error = (exact(probes, few) - linear(probes, few)).std(axis=0).max()
    return linear if error < _LINEAR_ERROR else exact


def by_shift(
    fitted: Fitted, thetas: Array, units: Units, *, prior: bool
) -> tuple[LogWeights, np.ndarray] | None:
    """Tilt draws that centre on a minimiser to where one Newton step puts it without the unit.

    Such draws have no density of the form ``exp(-loss)``, so :func:`by_loss` is wrong for them.

    Returns
    -------
    The log-weights, and which units move the minimiser too far for them. None if there is no
    minimiser with a Hessian, or too few draws to tilt.
    """
    target, everything, size = fitted.target, fitted.thetas, thetas.shape[1]
    if (
        10 * size > len(everything)
        or size * units.count > _MAX_TILTED_CELLS
        or not np.isfinite(everything).all()
        or target.without_gradient()
    ):
        return None
    centre, sds = everything.mean(axis=0), everything.std(axis=0)
    if not sds.all():
        return None
    variances, axes = np.linalg.eigh(np.atleast_2d(np.corrcoef(everything, rowvar=False)))
    if variances[0] < 1e-12:
        return None
    steps = (sds[:, None] * axes * np.sqrt(variances)).T
    standard = ((thetas - centre) / sds) @ axes / np.sqrt(variances)

    # Secants across one sd, which also serve for a loss with corners.
    ends = np.concatenate([centre + steps, centre - steps])
    gradients = target.loss_and_gradient(ends)[1]
    if prior:
        gradients -= target.log_prior_and_gradient(ends)[1]
    hessian = (gradients[:size] - gradients[size:]) @ steps.T / 2
    hessian = (hessian + hessian.T) / 2
    if not np.isfinite(hessian).all() or np.linalg.eigvalsh(hessian)[0] <= 0:
        return None
    losses = _unit_losses(target, ends, units, np.arange(units.count))
    shifts = np.linalg.solve(hessian, np.nan_to_num((losses[:size] - losses[size:]) / 2))
    return lambda chosen: standard @ shifts[:, chosen], np.linalg.norm(shifts, axis=0) > _MAX_SHIFT


def _unit_losses(target: Target, thetas: Array, units: Units, chosen: np.ndarray) -> Array:
    losses = np.zeros((len(thetas), len(chosen)))
    for k, rate in enumerate(target.rates):
        sums = rate * units.sums(k)[chosen]
        sums.eliminate_zeros()  # an absent row may have an infinite loss
        if sums.nnz:
            for draws, rows in target.rows(k, thetas):
                losses[draws] += (sums @ rows.T).T
    return losses
