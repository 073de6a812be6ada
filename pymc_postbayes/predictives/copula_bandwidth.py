"""Choosing the copula's bandwidths by the prequential score."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import optimize, special

from pymc_postbayes._data import Array
from pymc_postbayes._numerics import copula, copula_gradient
from pymc_postbayes._numerics.copula import Places

LARGEST = 0.995
TUNING_ROWS = 1200  # the quadratic recursions are scored on this many rows of each order
_SHRINKAGE = 2.0  # the prior sd of a covariate's bandwidth about their mean, on the logit scale


def best_bandwidth(score: Callable[[float], float]) -> float:
    """The bandwidth with the highest score."""
    # The search runs over the log of the kernel's width, in which the score is nearly quadratic.
    widths = np.linspace(np.log(1 - LARGEST**2) / 2, -1e-3, 5)

    def bandwidth(width: float) -> float:
        return float(np.sqrt(1 - np.exp(2 * width)))

    best = np.argmax([score(bandwidth(width)) for width in widths])
    found = optimize.minimize_scalar(
        lambda width: -score(bandwidth(width)),
        bounds=(widths[max(best - 1, 0)], widths[min(best + 1, len(widths) - 1)]),
        options={"xatol": 0.01},
    )
    return bandwidth(found.x)


def best_conditional_bandwidths(
    initial: Array, covariates: Array, orders: Sequence[np.ndarray], start_logpdf: Array | None
) -> tuple[Array, float]:
    """The bandwidths of the response and of each covariate, by L-BFGS, and their mean score.

    ``initial`` is the starting state at the rows, which ``start_logpdf`` scores. For classes it
    is the labels over their starting chances, and there is no ``start_logpdf``.
    """
    n, count = min(len(orders[0]), TUNING_ROWS), covariates.shape[1]
    orders = [order[:n] for order in orders[: max(3, 3_000_000 // n**2)]]
    tape, rate = np.empty((3, n * (n - 1) // 2)), copula.rates(1, n)
    kernel = copula_gradient.classification if start_logpdf is None else copula_gradient.regression

    def objective(logits: Array) -> tuple[float, Array]:
        rho = special.expit(logits)
        own, variance = rho[1:], 1 - rho[1:] ** 2
        places, total, gradient = Places.of(covariates, own), 0.0, np.zeros(len(rho))
        for order in orders:
            data = initial.take(order, axis=1)
            score, by_rho, by_feature, by_offset = kernel(
                data, places.take(order), rate, rho[0], tape
            )
            total += score
            gradient[0] += by_rho
            gradient[1:] += by_feature * (1 + own**2) / (own * variance)
            gradient[1:] += by_offset @ (variance / 2 - covariates[order] ** 2) * own / variance**2
        excess = np.append(0, logits[1:] - logits[1:].mean()) / _SHRINKAGE
        value = excess @ excess / 2 - total / len(orders)
        return value / n, (excess / _SHRINKAGE - gradient * rho * (1 - rho) / len(orders)) / n

    found = optimize.minimize(
        objective,
        special.logit([0.8] + [0.8 if count < 5 else 0.5] * count),
        jac=True,
        method="L-BFGS-B",
        bounds=[(-5, special.logit(LARGEST))] * (count + 1),
        options={"ftol": 1e-5, "gtol": 1e-4, "maxiter": 60},
    )
    at_start = 0.0 if start_logpdf is None else start_logpdf[np.array(orders)].mean()
    return special.expit(found.x), float(at_start - found.fun)
