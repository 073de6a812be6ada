"""The kernel Stein discrepancy, for continuous densities known only up to a constant."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar, Self
from weakref import WeakKeyDictionary

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_postbayes._data import Array, Sample
from pymc_postbayes._numerics.embedding import line_field
from pymc_postbayes._numerics.radial import IMQ, dense_field
from pymc_postbayes._numerics.stein import apply_kernel, quadratic_form, stein_rows
from pymc_postbayes._ops import kernel_op
from pymc_postbayes.losses.base import Loss, LossGraph
from pymc_postbayes.losses.inputs import (
    Lengths,
    as_lengths,
    by_column,
    require_one_law,
    require_variation,
)
from pymc_postbayes.losses.law import Law
from pymc_postbayes.losses.trials import at_trials

MAX_ROWS = 50_000
_SCORE_TRIALS: WeakKeyDictionary[Law, Callable[[Array, int], Array]] = WeakKeyDictionary()


@dataclass(frozen=True)
class KSD(Loss):
    """The squared kernel Stein discrepancy, ``D = mean over all pairs of h(x_i, x_j)``.

    The Stein kernel h reads only the gradient of the log-density in the data, so the density
    needs no normalising constant. It must be smooth and positive everywhere, and the same for
    all rows. The base kernel is ``m(x) m(x') (1 + |x - x'|^2 / l^2)^(-1/2)``.

    Parameters
    ----------
    bandwidth
        The length l in the data's units: one number, or one for each column. The default is each
        column's sd, a robust one if ``robust``. Columns count equally in units of their l.
    robust
        Whether to weigh far rows down, by ``m = 1 / (1 + mean(z^2) / 4)`` for a row z in robust
        sds from the median. Otherwise m is one, and an outlier can pull without limit.

    References
    ----------
    Matsubara, Knoblauch, Briol and Oates (2022), Robust generalised Bayesian inference for
    intractable likelihoods.
    """

    bandwidth: Lengths | None = None
    robust: bool = True

    bounded: ClassVar[bool] = True  # flat towards wide laws, whose scores vanish
    normalized: ClassVar[bool] = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "bandwidth", as_lengths("bandwidth", self.bandwidth))

    def tuned(self, residuals: Sample, law: Law) -> Self:
        self._check(law)
        _require_full_support(law)
        if self.bandwidth is not None:
            return self
        spread = require_variation("bandwidth", residuals.spread())
        if not self.robust:
            values, weights, size = residuals.values, residuals.weights, residuals.size
            squares = weights @ (values - weights @ values / size) ** 2
            spread = np.sqrt(squares / (size - 1 if size >= 2 else size))
        return replace(self, bandwidth=as_lengths("bandwidth", spread))

    def _check(self, law: Law) -> None:
        require_one_law(self, law)
        if law.discrete:
            raise ValueError("KSD needs a continuous density. For counts, use DiscreteFisher.")
        if law.columns and len(law.data.values) > MAX_ROWS:
            raise ValueError(
                f"KSD in several dimensions visits all pairs of rows, and takes {MAX_ROWS:,} rows "
                "at most. Fit a random subset of them."
            )

    def tabulate(self, data: Sample, law: Law) -> tuple[np.ndarray, ...]:
        self._check(law)
        width = by_column("bandwidth", self.bandwidth, data.values).ravel()
        rows = data.values.reshape(len(data.values), -1)
        points = rows / width
        damping, slopes = self._damping(rows, law)
        # In units of the bandwidth, the weighted score is ``gain * score + shift``.
        gain, shift = damping[:, None] * width, slopes * width
        charges = data.weights * damping
        bases = images = np.zeros((len(width), 0, len(rows)))
        if law.columns:
            offsets = -dense_field(IMQ, points, points, charges, True)[1]
            bases, images = _score_bases(law, data, gain, shift, points)
        else:
            offsets = -line_field(points.ravel(), points.ravel(), charges, IMQ)[1][:, None]
        factor = np.asarray(np.exp(-2 * np.log(width).mean()) / data.size)
        return (
            data.values,
            data.weights,
            points,
            damping,
            gain,
            shift,
            offsets,
            bases,
            images,
            factor,
        )

    def _damping(self, rows: Array, law: Law) -> tuple[Array, Array]:
        """The weight m of each row, and its gradient. Resampling leaves the function m alone."""
        if not self.robust:
            return np.ones(len(rows)), np.zeros(rows.shape)
        spread = law.data.spread()
        scale = 2 * np.sqrt(rows.shape[1]) * np.where(spread > 0, spread, self.bandwidth or 1.0)
        z = (rows - law.data.quantile(0.5)) / scale
        damping = 1 / (1 + (z**2).sum(axis=1))
        return damping, -2 * damping[:, None] ** 2 * z / scale

    def graph(self, law: Law, *tables: TensorVariable) -> LossGraph:
        self._check(law)
        values, weights, points, damping, gain, shift, offsets, bases, images, factor = tables
        scores = gain * _score(law, values) + shift
        vectors = weights[:, None] * scores
        total = kernel_op(quadratic_form, vectors, points, offsets, bases, images, wrt=1)
        rows = kernel_op(stein_rows, scores, points, offsets, weights, damping, rowwise=True)
        return LossGraph(factor * total, 2 * factor * rows)


def _score(law: Law, values: TensorVariable) -> TensorVariable:
    """The log-density's gradient in the data, as a table."""
    # A fresh variable, so that nothing but the value is differentiated.
    at = values.copy()
    score = pt.grad(law.logp(at).sum(), at)
    return score if law.columns else score[:, None]


def _require_full_support(law: Law) -> None:
    """Stein's identity fails at an edge of the support, so look for one next to the data."""
    if not law.inputs:
        return
    data = law.data
    centre, spread = np.atleast_1d(data.quantile(0.5), data.spread())
    low, high = data.quantile([0.01, 0.99]).reshape(2, -1)
    beyond = [np.diag(edge - centre) for edge in (low - 2 * spread, high + 2 * spread)]
    rows = centre + np.vstack([np.zeros_like(centre), *beyond])
    points = pt.tensor(dtype="float64", shape=(None,) * data.values.ndim)
    [logp] = at_trials(law, points, law.logp(points))(rows if law.columns else rows.ravel(), 1)
    if np.isfinite(logp[0]) and not np.isfinite(logp).all():
        raise ValueError(
            "its density has an edge near the data, where KSD is biased. Write the density of "
            "the data's logarithm or logit instead, or use BetaDivergence or MMD."
        )


def _score_bases(
    law: Law, data: Sample, gain: Array, shift: Array, points: Array
) -> tuple[Array, Array]:
    """For each column, an orthonormal basis of the weighted scores, and its image under K.

    There is none unless the scores span few directions, as an exponential family's do.
    """
    size, columns = points.shape
    nothing = np.zeros((columns, 0, size))
    if not law.inputs:
        return nothing, nothing
    if law not in _SCORE_TRIALS:
        values = pt.dmatrix()
        _SCORE_TRIALS[law] = at_trials(law, values, _score(law, values))
    trials = columns + 24
    vectors = data.weights[:, None] * (gain * _SCORE_TRIALS[law](data.values, trials) + shift)
    if not np.isfinite(vectors).all():
        return nothing, nothing
    _, strengths, bases = np.linalg.svd(vectors.transpose(2, 0, 1), full_matrices=False)
    rank = int((strengths > 1e-13 * strengths[:, :1]).sum(axis=1).max())
    if rank == trials:
        return nothing, nothing
    bases = np.ascontiguousarray(bases[:, :rank])
    images = apply_kernel(points, np.ascontiguousarray(bases.reshape(-1, size).T), False)[0]
    return bases, np.ascontiguousarray(images.T).reshape(bases.shape)
