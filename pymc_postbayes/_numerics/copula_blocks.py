"""The one-column copula recursion in blocks of steps.

A step moves the CDF by a function of the CDF alone, so its effect is tabulated once for a
bandwidth. Small steps are composed on that table's nodes, each linearised in the shift so far, and
the points move once for the whole block. So a block is still a martingale, keeps the variance of
its steps, and shrinks a tail that no value reaches exactly as they would.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pymc_postbayes._numerics import normal
from pymc_postbayes._numerics.copula import Array, _local_weight, _update, advance, read
from pymc_postbayes._numerics.elementary import vectorized

REACH = 5.5  # the table covers probits up to this size
RESAMPLING_BLOCK = 0.2  # the summed weight at which a block closes
FITTING_BLOCK = 0.01
_ROOT_2_PI = math.sqrt(2 * math.pi)
_SHARPEST = 0.998  # past this bandwidth the table is too large, and every step is literal


class Table(NamedTuple):
    """A step of weight one for each binned score, as (bins, 3, probit nodes).

    The three are the change of the CDF u, over u (1 - u); its derivative in u, which is the
    relative change of the density; and its second derivative, times u (1 - u). A step heavier
    than its bin's ``largest`` shifts the CDF too far to linearise in.
    """

    rows: NDArray[np.float32]
    largest: Array
    rho: float
    limit: float


def table(rho: float, block: float) -> Table:
    """The table for a bandwidth, with blocks that close at the summed weight ``block``."""
    if rho > _SHARPEST:
        return Table(np.zeros((2, 3, 2), np.float32), np.zeros(2), rho, 0.0)
    return Table(*_rows(rho), rho, block)


@lru_cache(maxsize=4)
def _rows(rho: float) -> tuple[NDArray[np.float32], Array]:
    width = min(math.sqrt(1 - rho**2), 0.5)
    bins = np.linspace(-REACH, REACH, math.ceil(16 * REACH / width))
    nodes = np.linspace(-REACH, REACH, 16 * math.ceil(0.75 * REACH / width))
    # Rounding a score to its bin adds variance, which the kernel gives back (Sheppard).
    sigma = math.sqrt(1 - rho**2 - (rho * (bins[1] - bins[0])) ** 2 / 12)
    return _tabulate(bins, nodes, rho, sigma), 0.12 * width * np.exp(-(bins**2) / 2)


@vectorized
def _tabulate(bins: Array, nodes: Array, rho: float, sigma: float) -> NDArray[np.float32]:
    rows = np.empty((len(bins), 3, len(nodes)), np.float32)
    for b in range(len(bins)):
        shifts, factors, bends, score = rows[b, 0], rows[b, 1], rows[b, 2], bins[b]
        for j in range(len(nodes)):
            own = nodes[j]
            lower, upper = normal.tails(own)
            below, above, density, _ = _update(
                normal, lower, upper, own, 1.0, score, rho, sigma, 0.0
            )
            shifts[j] = (below - lower if own < 0 else upper - above) / (lower * upper)
            factors[j] = density - 1
            by_probit = density * (own - (own - rho * score) / sigma**2)
            bends[j] = by_probit * lower * upper * normal.exp(0.5 * own * own) * _ROOT_2_PI
    return rows


@vectorized
def _close(column: Array, probits: Array, block: NDArray[np.float32], work: Array) -> None:
    """Move the points by a block, and empty it."""
    lower, upper, ratio, shift, factor = column[0], column[1], column[2], work[0], work[1]
    nodes = np.uint64(len(block) // 2)
    scale = (nodes - 1.0) / (2 * REACH)
    for j in range(len(probits)):
        position = min(max((probits[j] + REACH) * scale, 0.0), nodes - 1.000001)
        left = np.uint64(np.int64(position))
        right, part = left + np.uint64(1), position - np.int64(position)
        shift[j] = block[left] + part * (block[right] - block[left])
        factor[j] = block[nodes + left] + part * (block[nodes + right] - block[nodes + left])
    for j in range(len(probits)):
        change = shift[j] * lower[j] * upper[j]
        lower[j] += change
        upper[j] -= change
        ratio[j] *= 1 + factor[j]
    block[:] = 0
    read(column, 0, probits)


@vectorized
def run(
    column: Array,
    steps: Table,
    weights: Array,
    scores: Array,
    positions: Array,
    learn: bool,
    sorted_points: int,
) -> None:
    """Take the steps ``scores`` with their ``weights`` over one column, in place.

    A position is a fractional index among the first ``sorted_points`` points. With ``learn`` the
    data are at ``positions``, which give the ``scores`` and are replaced by their one-step-ahead
    density ratios. Otherwise each position that is not negative is set to where its step's
    value falls.
    """
    rows, ratio = steps.rows, column[2]
    probits, work = np.empty(column.shape[1]), np.empty((2, column.shape[1]))
    block = np.zeros(2 * rows.shape[2], np.float32)
    shifts, factors = block[: rows.shape[2]], block[rows.shape[2] :]
    scale, total = (len(rows) - 1) / (2 * REACH), 0.0
    read(column, 0, probits)
    for i in range(len(weights)):
        if learn:
            left = min(int(positions[i]), sorted_points - 2)
            part = positions[i] - left
            scores[i] = probits[left] + part * (probits[left + 1] - probits[left])
            positions[i] = ratio[left] + part * (ratio[left + 1] - ratio[left])
        elif len(positions) and positions[i] >= 0:
            positions[i] = locate(probits, sorted_points, scores[i])
        if weights[i] > steps.limit or abs(scores[i]) > REACH:
            if total > 0:
                _close(column, probits, block, work)
            total = 0.0
            work[0] = weights[i]
            advance(column, 0, probits, work[0], scores[i], steps.rho, 0.0)
            read(column, 0, probits)
        elif weights[i] > 0:
            row, weight = np.uint64((scores[i] + REACH) * scale + 0.5), np.float32(weights[i])
            for j in range(len(shifts)):
                shift, factor, slope = shifts[j], factors[j], rows[row, 1, j]
                shifts[j] = shift + weight * (rows[row, 0, j] + slope * shift)
                factors[j] = factor + weight * (slope + slope * factor + rows[row, 2, j] * shift)
            total += weights[i]
            if total > steps.limit or weight > steps.largest[row]:
                _close(column, probits, block, work)
                total = 0.0
    if total > 0:
        _close(column, probits, block, work)


@normal.inlined
def locate(rising: Array, count: int, value: float) -> float:
    """The fractional index of ``value`` among the first ``count`` of ``rising``."""
    left, span = 0, count - 1
    while span > 1:
        half = span // 2
        left += half * (rising[left + half] <= value)
        span -= half
    part = (value - rising[left]) / max(rising[left + 1] - rising[left], 1e-300)
    return left + min(max(part, 0.0), 1.0)


@vectorized
def resample(
    states: Array,
    steps: Table,
    similarity: Array,
    rows: NDArray[np.int64],
    scores: Array,
    rate: Array,
    boost: Array,
    positions: Array,
    owners: NDArray[np.int64],
    sorted_points: int,
) -> None:
    """Continue ``states``, (draws, places, 3, points), each place on its draw's ``scores``.

    ``similarity``, (places, rows), weighs a step by the row of covariates that it has in
    ``rows``. ``positions``, (draws, first steps), receives where each imputed value falls, at
    the place that ``owners`` gives for its row.
    """
    weights, kept = np.empty(len(rate)), positions.shape[1]
    found = np.full(len(rate) if kept else 0, -1.0)
    for draw in range(len(states)):
        chosen = rows[draw]
        for place in range(states.shape[1]):
            near = similarity[place]
            for i in range(len(rate)):
                weights[i] = near[np.uint64(chosen[i])]
            for i in range(len(rate)):
                weight = _local_weight(normal, rate[i], boost[i], weights[i])
                weights[i] = weight if weights[i] > 1e-4 else 0.0
            for i in range(kept):
                found[i] = 0.0 if owners[chosen[i]] == place else -1.0
            run(states[draw, place], steps, weights, scores[draw], found, False, sorted_points)
            for i in range(kept):
                if found[i] >= 0:
                    positions[draw, i] = found[i]


@vectorized
def quantiles(columns: Array, nodes: Array, targets: Array) -> Array:
    """Invert CDFs, (draws, places, 2 tails, points), whose first points are at ``nodes``.

    ``targets``, (places, levels), are probits. Interpolation is exact for a Normal.
    """
    found = np.empty((len(columns), *targets.shape))
    probits = np.empty(columns.shape[3])
    for draw in range(len(columns)):
        for place in range(len(targets)):
            read(columns[draw, place], 0, probits)
            for k in range(targets.shape[1]):
                position = locate(probits, len(nodes), targets[place, k])
                left = min(int(position), len(nodes) - 2)
                rise = nodes[left + 1] - nodes[left]
                found[draw, place, k] = nodes[left] + (position - left) * rise
    return found
