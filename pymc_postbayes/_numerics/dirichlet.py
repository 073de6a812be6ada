"""Flat Dirichlet weights and their medians, in loops that LLVM vectorises."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from pymc_postbayes._numerics.elementary import inlined, vectorized

Array: TypeAlias = NDArray[np.float64]

_BLOCK = 32


@inlined
def _bits(state: np.uint64) -> np.uint64:
    """The output of SplitMix64 (Steele, Lea and Flood 2014), which needs no earlier output."""
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


@inlined
def _exponential(bits: np.uint32) -> np.float32:
    """Minus the log of the uniform that 31 of ``bits`` stand for, within 1e-6, and never zero."""
    one, uniform = np.float32(1), np.float32(np.int32(bits >> np.uint32(1))) + np.float32(0.5)
    raw = np.float32(uniform).view(np.int32)
    power = np.int32(np.int32(raw - 0x3F3504F3) >> 23)  # leaves a factor around one
    rest = np.int32(raw - (power << 23)).view(np.float32)
    ratio = (rest - one) / (rest + one)
    square = ratio * ratio
    series = np.float32(2 / 5) + square * np.float32(2 / 7)
    series = np.float32(2) + square * (np.float32(2 / 3) + square * series)
    halvings = np.float32(np.int32(31 - power))
    return halvings * np.float32(np.log(2)) - ratio * series + np.float32(3e-8)


@vectorized
def flat_dirichlet(seed: np.uint64, draws: int, size: int) -> Array:
    """Rows that are uniform on the simplex, of shape (draws, size)."""
    weights = np.empty((draws, size))
    stride = size + size % 2
    words = np.empty(draws * stride // 2, np.uint64)
    for i in range(len(words)):
        words[i] = _bits(seed + np.uint64(i) * np.uint64(0x9E3779B97F4A7C15))
    halves = words.view(np.uint32)
    exponentials = np.empty(len(halves), np.float32)
    for i in range(len(halves)):
        exponentials[i] = _exponential(halves[i])
    for draw in range(draws):
        source, row, total = exponentials[draw * stride :], weights[draw], 0.0
        for i in range(size):
            total += source[i]
        for i in range(size):
            row[i] = source[i] * (1 / total)
    return weights


@vectorized
def pooled(weights: Array, owners: NDArray[np.int64], size: int) -> Array:
    """Each row of ``weights``, summed by ``owners`` into ``size`` entries."""
    sums = np.zeros((len(weights), size))
    for draw in range(len(weights)):
        for i in range(len(owners)):
            sums[draw, owners[i]] += weights[draw, i]
    return sums


@vectorized
def halfway(weights: Array) -> NDArray[np.int64]:
    """The first place in each row at which the weights, which sum to one, reach one half."""
    places, size = np.empty(len(weights), np.int64), weights.shape[1]
    for draw in range(len(weights)):
        row, left, at = weights[draw], 0.5 - 1e-12, 0
        while at + _BLOCK < size:
            block, total = row[at : at + _BLOCK], 0.0
            for i in range(_BLOCK):
                total += block[i]
            if total >= left:
                break
            left, at = left - total, at + _BLOCK
        while at < size - 1 and row[at] < left:
            left, at = left - row[at], at + 1
        places[draw] = at
    return places
