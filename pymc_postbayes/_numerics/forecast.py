"""Scoring a row by weighted draws of its predictive."""

import numpy as np

from pymc_postbayes._numerics.elementary import exp, inlined, vectorized

_PAIRINGS = 8


@vectorized
def score(errors: np.ndarray, logs: np.ndarray, weights: np.ndarray, prob: float) -> np.ndarray:
    """Each row's energy score, log score, coverage, and effective share of draws in its density.

    ``errors`` (rows, columns, draws) are the draws less the row. ``logs`` (rows, draws) are its
    log-densities, with no draws if it has none. ``weights`` has one row, or one for each.
    """
    rows, columns, _ = errors.shape
    table = np.full((rows, 4), np.nan)
    for i in range(rows):
        own = weights[i if len(weights) > 1 else 0]
        table[i, 0] = _crps(errors[i, 0], own) if columns == 1 else _energy(errors[i], own)
        table[i, 2] = 0.0
        for j in range(columns):
            table[i, 2] += _covered(errors[i, j], own, prob) / columns
        if logs.shape[1]:
            table[i, 1], table[i, 3] = _log_mean(logs[i], own)
    return table


@inlined
def _lag(k: int, draws: int) -> int:
    """Draws are paired at a distance, because neighbours in a chain are alike."""
    return max(1, int(draws * (0.2 + 0.6 * (k + 0.37) / _PAIRINGS)) // 2)


@inlined
def _crps(errors: np.ndarray, weights: np.ndarray) -> float:
    """The mean of ``(|e| + |e'| - |e - e'|) / 2`` over pairs, in which a wild draw cancels."""
    draws, total, mass = len(errors), 0.0, 0.0
    for k in range(_PAIRINGS):
        lag = _lag(k, draws)
        for offset in (lag, draws - lag):
            first, second, shares, others = errors, errors[offset:], weights, weights[offset:]
            for s in range(draws - offset):
                a, b, pair = first[s], second[s], shares[s] * others[s]
                low, high = (a if a < b else b), (b if a < b else a)
                total += pair * (low if low > 0 else (-high if high < 0 else 0.0))
                mass += pair
    return total / mass


@inlined
def _energy(errors: np.ndarray, weights: np.ndarray) -> float:
    draws, total, mass = len(weights), 0.0, 0.0
    norms = np.sqrt((errors**2).sum(axis=0))
    for k in range(_PAIRINGS):
        for s in range(draws):
            t, square = (s + _lag(k, draws)) % draws, 0.0
            for j in range(len(errors)):
                square += (errors[j, s] - errors[j, t]) ** 2
            total += weights[s] * weights[t] * (norms[s] + norms[t] - np.sqrt(square)) / 2
            mass += weights[s] * weights[t]
    return total / mass


@inlined
def _covered(errors: np.ndarray, weights: np.ndarray, prob: float) -> float:
    """How much of the row's rank, taken as one more draw, lies in the central interval.

    Ties share their ranks, so that a right model covers ``prob`` of its counts too.
    """
    below, tied, own = 0.0, 0.0, 1 / len(errors)
    for s in range(len(errors)):
        below += weights[s] if errors[s] < 0 else 0.0
        tied += weights[s] if errors[s] == 0 else 0.0
    start, end = below / (1 + own), (below + tied + own) / (1 + own)
    return max(min(end, (1 + prob) / 2) - max(start, (1 - prob) / 2), 0.0) / (end - start)


@inlined
def _log_mean(logs: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    top, total, squares = -np.inf, 0.0, 0.0
    for s in range(len(logs)):
        top = logs[s] if logs[s] > top and weights[s] > 0 else top
    if top == -np.inf:
        return -np.inf, 1.0
    for s in range(len(logs)):
        term = weights[s] * exp(logs[s] - top)
        total += term
        squares += term * term
    return top + np.log(total), total * total / (squares * len(logs))
