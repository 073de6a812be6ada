"""A ridge regression to start a recursion from, with each row's leave-one-out prediction.

A recursion that starts from no dependence unlearns that slowly, and its posterior knows nothing
of the bias that is left. It learns from the left-out predictions, so that what the line has
overfitted does not pass for precision.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from pymc_postbayes._numerics.margin import Array, robust_sd

_RIDGES = (1e3, 1e2, 30, 10, 3, 1, 0.1, 1e-3)
_HUBER = 2.0  # residuals past this many sds pull no harder


@dataclass(frozen=True, eq=False)
class Trend:
    """A linear function of rows.

    ``cost`` is about what learning the slopes row by row would have lost in summed log score.
    """

    centre: Array
    slopes: Array
    intercept: float
    cost: float

    @classmethod
    def flat(cls, columns: int) -> "Trend":
        return cls(np.zeros(columns), np.zeros(columns), 0.0, 0.0)

    @classmethod
    def fit(cls, rows: Array, responses: Array, *, labels: bool = False) -> tuple["Trend", Array]:
        """Huber's regression, or for 0 and 1 ``labels`` the logistic one, at the best ridge.

        The left-out predictions are one Newton step from the fit (Rad and Maleki 2020).
        """
        centre = rows.mean(axis=0)
        scales = np.where(np.ptp(rows, axis=0) > 0, rows.std(axis=0), np.inf)
        design = np.column_stack([np.ones(len(rows)), (rows - centre) / scales])
        middle, spread = (0.0, 1.0) if labels else (np.median(responses), robust_sd(responses))
        targets, beta, fits = (responses - middle) / spread, np.zeros(design.shape[1]), []
        for ridge in _RIDGES:
            penalty = np.append(1e-3, np.full(rows.shape[1], ridge))
            for _ in range(20):
                pulls, weights = (_logistic if labels else _huber)(targets, design @ beta)
                inverse = np.linalg.inv((design.T * weights) @ design + np.diag(penalty))
                step = inverse @ (design.T @ pulls - penalty * beta)
                beta = beta + step
                if np.abs(step).max() < 1e-5:
                    break
            leverage = ((design @ inverse) * design).sum(axis=1)
            left_out = design @ beta - pulls * leverage / (1 - weights * leverage).clip(1e-9)
            if labels:
                loss = np.logaddexp(0, left_out * (1 - 2 * targets)).sum()
            else:
                loss = np.log1p((targets - left_out) ** 2).sum()
            fits.append((loss, beta, left_out, max(weights @ leverage - 1, 1e-9)))
            if loss > 1.2 * min(fit[0] for fit in fits):
                break
        _, beta, left_out, freedom = min(fits, key=lambda fit: fit[0])
        cost = float(freedom / 2 * np.log(len(rows) / freedom))
        trend = cls(centre, spread * beta[1:] / scales, float(middle + spread * beta[0]), cost)
        return trend, middle + spread * left_out

    def __call__(self, rows: Array) -> Array:
        return self.intercept + (rows - self.centre) @ self.slopes


def _huber(targets: Array, fitted: Array) -> tuple[Array, Array]:
    residuals = targets - fitted
    corner = _HUBER * 1.4826 * np.median(np.abs(residuals)) + 1e-12
    weights = corner / np.maximum(np.abs(residuals), corner)
    return weights * residuals, weights


def _logistic(targets: Array, fitted: Array) -> tuple[Array, Array]:
    chances = special.expit(fitted)
    return targets - chances, chances * (1 - chances)
