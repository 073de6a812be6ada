"""Kernel expectations under Normal laws and their scale mixtures.

A Gaussian kernel has them in closed form, and each of our other kernels is a mixture of
Gaussian ones. No nodes are placed on the data's axis, so the law may be any number of
bandwidths wide.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad
from pytensor.tensor import TensorVariable

from pymc_postbayes._numerics.embedding import gaussian_sum
from pymc_postbayes._numerics.radial import DISTANCE, gaussian_mixture
from pymc_postbayes._ops import kernel_op
from pymc_postbayes.losses.inputs import shared_parameter
from pymc_postbayes.losses.law import Law


@dataclass(frozen=True)
class Scores:
    """``cross`` = E k(x_i, Y) and ``own`` = E k(Y, Y') by row, and their weighted sums.

    ``smooth`` says whether the rows have gradients; the sums always do.
    """

    cross: TensorVariable
    own: TensorVariable
    cross_sum: TensorVariable
    own_sum: TensorVariable
    smooth: bool = True

    @classmethod
    def of_rows(cls, cross: TensorVariable, own: TensorVariable, weights: TensorVariable) -> Self:
        return cls(cross, own, (weights * cross).sum(), (weights * own).sum())


def normal_scores(
    kind: int, law: Law, values: TensorVariable, weights: TensorVariable, width: TensorVariable
) -> Scores:
    """Scores of `pm.Normal`, with scalar rows or independent columns, and of `pm.MvNormal`."""
    spread = shared_parameter(law, 1)
    spread = law.params[1] if spread is None else spread
    correlated = isinstance(law.family, pm.MvNormal)
    heights, variances = gaussian_mixture(kind)
    if kind == DISTANCE and law.columns:
        # The mixture spans a fixed range, so the law is brought to a scale near one.
        squares = pt.diagonal(spread, axis1=-2, axis2=-1) if correlated else spread**2
        unit = disconnected_grad(pt.sqrt((squares / width**2).mean()))
        heights, width = heights * unit, width * unit
    residuals = (values - law.params[0]) / width
    if correlated:
        covariance = spread / (width[:, None] * width)
        log_cross, log_own = _correlated(residuals, covariance, variances, law.columns or 1)
    elif law.columns:
        log_cross, log_own = (
            x.sum(axis=-2) for x in _independent(residuals, spread / width, variances)
        )
    elif kind == DISTANCE:
        return Scores.of_rows(*_absolute_moments(residuals, spread / width), weights)
    else:
        log_cross, log_own = _independent(residuals, spread / width, variances)

    term = pt.expm1 if kind == DISTANCE else pt.exp
    cross, own = ((heights * term(x)).sum(axis=-1) for x in (log_cross, log_own))
    if law.columns or spread.ndim:
        return Scores.of_rows(cross, own, weights)
    widened = variances + (spread / width) ** 2
    total = kernel_op(
        gaussian_sum, residuals, heights * pt.sqrt(variances / widened), widened, weights, wrt=3
    )
    return Scores(cross, own, total, own * weights.sum())


def has_student_scores(law: Law) -> bool:
    """Whether `student_scores` applies: rows may differ in their centres alone."""
    return isinstance(law.family, pm.StudentT) and all(
        shared_parameter(law, index) is not None for index in (0, 2)
    )


def student_scores(
    law: Law, values: TensorVariable, weights: TensorVariable, width: TensorVariable
) -> Scores:
    """Scores of `pm.StudentT`, a Normal whose log precision takes the trapezoid rule."""
    shape = 0.5 * pt.as_tensor(shared_parameter(law, 0)).astype("float64")
    step = 0.7 / pt.sqrt(shape + 1)
    logs = step * np.arange(-23.0, 9.0)
    masses = step * pt.exp(shape * (pt.log(shape) + logs - pt.exp(logs)) - pt.gammaln(shape))
    variances = (shared_parameter(law, 2) / width) ** 2 * pt.exp(-logs)
    own = (masses[:, None] * masses / pt.sqrt(1 + variances[:, None] + variances)).sum()

    residuals = (values - law.params[1]) / width
    heights = masses / pt.sqrt(1 + variances)
    cross = (heights * pt.exp(-0.5 * residuals[:, None] ** 2 / (1 + variances))).sum(axis=-1)
    total = kernel_op(gaussian_sum, residuals, heights, 1 + variances, weights, wrt=3)
    return Scores(cross, own, total, own * weights.sum())


def _independent(
    residuals: TensorVariable, sd: TensorVariable, variances: np.ndarray
) -> tuple[TensorVariable, TensorVariable]:
    """The logs of both expectations, with a last axis for the kernel's variances."""
    square, variance = residuals[..., None] ** 2, sd[..., None] ** 2
    log_cross = -0.5 * (square / (variances + variance) + pt.log1p(variance / variances))
    return log_cross, -0.5 * pt.log1p(2 * variance / variances)


def _correlated(
    residuals: TensorVariable, covariance: TensorVariable, variances: np.ndarray, columns: int
) -> tuple[TensorVariable, TensorVariable]:
    """As `_independent`, for one covariance matrix or one a row."""
    # A lone variance needs no batched algebra, which is slow to compile.
    lone = len(variances) == 1
    relative = covariance if lone else covariance[..., None, :, :] / variances[:, None, None]
    roots = [pt.linalg.cholesky(np.eye(columns) + times * relative) for times in (1, 2)]
    log_cross, log_own = (-pt.log(pt.diagonal(x, axis1=-2, axis2=-1)).sum(axis=-1) for x in roots)
    if covariance.ndim == 2:
        white = pt.linalg.solve_triangular(roots[0], residuals.T, lower=True, b_ndim=2)
        square = (white**2).sum(axis=-2).T
    else:
        rows = residuals if lone else residuals[:, None]
        square = (pt.linalg.solve_triangular(roots[0], rows, lower=True, b_ndim=1) ** 2).sum(-1)
    if lone:
        return (log_cross - 0.5 * square)[..., None], log_own[..., None]
    return log_cross - 0.5 * square / variances, log_own


def _absolute_moments(
    residuals: TensorVariable, sd: TensorVariable
) -> tuple[TensorVariable, TensorVariable]:
    """Minus E|x - Y| and minus E|Y - Y'|."""
    z = residuals / (sd * np.sqrt(2.0))
    cross = residuals * pt.erf(z) + sd * np.sqrt(2 / np.pi) * pt.exp(-(z**2))
    return -cross, -2 * sd / np.sqrt(np.pi)
