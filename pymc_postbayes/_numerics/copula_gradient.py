"""Gradients of the conditional recursions' prequential scores, by reverse accumulation.

They cost about three passes whatever the number of bandwidths. Each backward step is the
derivative of ``update`` or ``update_class`` in :mod:`.copula`.
"""

import math

import numpy as np

from pymc_postbayes._numerics import normal
from pymc_postbayes._numerics.copula import (
    CLASS_FLOOR,
    Array,
    Places,
    _update_class,
    advance,
    read,
    weigh,
)
from pymc_postbayes._numerics.elementary import vectorized

_ROOT_2_PI = math.sqrt(2 * math.pi)


@vectorized
def _collect(pulls: Array, rows: Places, row: int, by_feature: Array, by_offset: Array) -> None:
    """Add the pulls on the log similarities between ``row`` and all later rows."""
    later = by_offset[row + 1 :]
    total = 0.0
    for j in range(len(later)):
        later[j] += pulls[j]
        total += pulls[j]
    by_offset[row] += total
    for k in range(len(by_feature)):
        features, total = rows.features[k, row + 1 :], 0.0
        for j in range(len(features)):
            total += pulls[j] * features[j]
        by_feature[k] += total * rows.features[k, row]


@vectorized
def regression(
    column: Array, rows: Places, rate: Array, rho: float, tape: Array
) -> tuple[float, float, Array, Array]:
    """The summed log density ratio, and its derivatives.

    These are by ``rho``, by the log of each covariate's products of features, and by each row's
    offset. ``tape`` is scratch space of shape (3, n (n - 1) / 2).
    """
    n, sigma = column.shape[1], math.sqrt(1 - rho * rho)
    scores, weights, end = np.empty(n), np.empty(n), 0
    for i in range(n):
        begin, end = end, end + n - i - 1
        scores[i] = normal.probit(column[0, i], column[1, i])
        weigh(weights, rate[i], rows, i + 1, rows, i)
        probits, smaller, used = tape[0, begin:end], tape[1, begin:end], tape[2, begin:end]
        lower, upper = column[0, i + 1 :], column[1, i + 1 :]
        read(column, i + 1, probits)
        for j in range(len(lower)):
            smaller[j], used[j] = normal.minimum(lower[j], upper[j]), weights[j]
        advance(column, i + 1, probits, weights, scores[i], rho, 0.0)

    by_cdf, by_rho = np.zeros(n), 0.0
    by_feature, by_offset = np.zeros(len(rows.features)), np.zeros(n)
    for i in range(n - 1, -1, -1):
        begin = end - (n - i - 1)
        probits, smaller, used = tape[0, begin:end], tape[1, begin:end], tape[2, begin:end]
        later, score, by_score, end = by_cdf[i + 1 :], scores[i], 0.0, begin
        for j in range(len(later)):
            own, weight = probits[j], used[j]
            residual = (own - rho * score) / sigma
            below, above = normal.tails(residual)
            bell, inverse = normal.exp(-0.5 * residual * residual), normal.exp(0.5 * own * own)
            density = bell * inverse / sigma
            factor = 1 / (1 - weight + weight * density)
            share = weight * density * factor
            by_residual = later[j] * weight * bell / _ROOT_2_PI - share * residual
            by_score -= by_residual * rho / sigma
            by_rho += (by_residual * (residual * rho / sigma - score) + share * rho / sigma) / sigma
            change = below - smaller[j] if own < 0 else smaller[j] - above
            weights[j] = (later[j] * change + (density - 1) * factor) * weight * (1 - weight)
            by_own = by_residual / sigma + share * own
            later[j] = later[j] * (1 - weight) + by_own * inverse * _ROOT_2_PI
        by_cdf[i] = by_score * math.exp(0.5 * score * score) * _ROOT_2_PI
        _collect(weights, rows, i, by_feature, by_offset)
    return np.log(column[2]).sum(), by_rho, by_feature, by_offset


@vectorized
def classification(
    data: Array, rows: Places, rate: Array, rho: float, tape: Array
) -> tuple[float, float, Array, Array]:
    """The summed log chance of the labels, and the same derivatives.

    ``data`` holds the labels and then their starting chances of being 1, which are overwritten.
    """
    labels, chances, n = data[0], data[1], data.shape[1]
    pulls, end = np.empty(n), 0
    for i in range(n):
        begin, end = end, end + n - i - 1
        before, used, later = tape[0, begin:end], tape[1, begin:end], chances[i + 1 :]
        weigh(used, rate[i], rows, i + 1, rows, i)
        seen, label = chances[i], labels[i]
        for j in range(len(later)):
            before[j] = later[j]
            later[j] = _update_class(normal, later[j], rho * used[j], seen, label)

    by_chance, by_rho, total = np.zeros(n), 0.0, 0.0
    by_feature, by_offset = np.zeros(len(rows.features)), np.zeros(n)
    for i in range(n - 1, -1, -1):
        begin = end - (n - i - 1)
        before, used, later = tape[0, begin:end], tape[1, begin:end], by_chance[i + 1 :]
        seen, label, by_seen, end = chances[i], labels[i], 0.0, begin
        one, zero = label / seen, (1 - label) / (1 - seen)
        for j in range(len(later)):
            chance, weight = before[j], rho * used[j]
            both, under = normal.minimum(chance, seen), 1.0 if chance < seen else 0.0
            change = one * both + zero * (chance - both) - chance
            pull = later[j] if abs(chance + weight * change - 0.5) < 0.5 - CLASS_FLOOR else 0.0
            by_rho += pull * used[j] * change
            pulls[j] = pull * change * weight * (1 - used[j])
            by_seen += pull * weight * ((one - zero) * (1 - under) - one * one * both)
            by_seen += pull * weight * zero * zero * (chance - both)
            later[j] = pull * (1 - weight + weight * (one * under + zero * (1 - under)))
        by_chance[i] = by_seen + one - zero
        total -= math.log(one + zero)
        _collect(pulls, rows, i, by_feature, by_offset)
    return total, by_rho, by_feature, by_offset
