"""One step of limited-memory BFGS for each of many draws, whose gradients are found together.

The line search asks only for the weak Wolfe conditions, by bisection, so it also finds a minimum
on a corner (Lewis and Overton 2013).
"""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from pymc_postbayes._numerics.elementary import vectorized

Array: TypeAlias = NDArray[np.float64]

RUNNING, CONVERGED, FAILED = 0, 1, 2
# The columns of a draw's scalars.
VALUE, LENGTH, LOW, HIGH, PAIRS, CALM, STATUS = range(7)


@vectorized
def advance(
    active: NDArray[np.int64],
    values: Array,
    slopes: Array,
    vectors: Array,
    scalars: Array,
    history: Array,
    tolerance: float,
    reach: float,
    kinked: bool,
    convex: bool,
) -> None:
    """Take in the objective at each active draw's trial point, and set its next one.

    Parameters
    ----------
    values, slopes
        At the trial points. For a ``convex`` objective the values are not read.
    vectors
        Of shape (4, draws, size): the points, their gradients, the directions and the trials.
    scalars
        Of shape (draws, 7), and zero at first.
    history
        Of shape (pairs, 2, draws, size): the latest steps, and the changes in the gradient.
    tolerance, reach
        The last step's size at convergence, and the longest first trial, in any coordinate.
    """
    size = vectors.shape[2]
    shares = np.empty(len(history))
    for k, draw in enumerate(active):
        point, gradient = vectors[0, draw], vectors[1, draw]
        direction, trial, state = vectors[2, draw], vectors[3, draw], scalars[draw]
        slope, length, first = slopes[k], state[LENGTH], state[LENGTH] == 0
        before, after = _dot(gradient, direction), _dot(slope, direction)
        value = state[VALUE] + length * (before + after) / 2 if convex else values[k]
        finite = np.isfinite(value) and np.isfinite(after)
        if first and not finite:
            state[VALUE], state[STATUS] = np.inf, FAILED
            continue
        slack = 0.0 if kinked else 1e-13 * abs(value)
        long = not (finite and value <= state[VALUE] + 1e-4 * length * before + slack)
        if not first and (long or after < 0.9 * before):
            state[HIGH if long else LOW] = length
            if (state[HIGH] - state[LOW]) * _longest(direction) < 1e-4 * tolerance:
                state[STATUS] = CONVERGED if kinked and finite else FAILED
            length = (state[LOW] + state[HIGH]) / 2 if state[HIGH] < np.inf else 2 * length
        else:
            if not first:
                pair = int(state[PAIRS]) % len(history)
                for j in range(size):
                    history[pair, 0, draw, j] = trial[j] - point[j]
                    history[pair, 1, draw, j] = slope[j] - gradient[j]
                state[PAIRS] += 1
            for j in range(size):
                point[j], gradient[j], direction[j] = trial[j], slope[j], -slope[j]
            _bend(direction, history, draw, int(state[PAIRS]), shares)
            state[VALUE], state[LOW], state[HIGH] = value, 0.0, np.inf
            gain, step = -_dot(gradient, direction), _longest(direction)
            if kinked:
                state[CALM] = state[CALM] + 1 if gain < tolerance**2 else 0
                done = state[CALM] > 2 or gain == 0
            else:
                # Towards a boundary the steps stay long while the gain vanishes.
                done = gain < tolerance**2 * size and _longest(gradient) < 10 * tolerance
                done = done and (step < 3 * tolerance or gain < 0.01 * tolerance**2)
                if done and step < 3 * tolerance:
                    for j in range(size):
                        point[j] += direction[j]
            state[STATUS] = CONVERGED if done else RUNNING
            length = min(1.0, reach / step)
        state[LENGTH] = length
        for j in range(size):
            trial[j] = point[j] + length * direction[j]


@vectorized
def _bend(direction: Array, history: Array, draw: int, pairs: int, shares: Array) -> None:
    """Multiply by the inverse Hessian that the history implies, starting from the identity."""
    oldest = max(0, pairs - len(history))
    for age in range(pairs - 1, oldest - 1, -1):
        pair = age % len(history)
        step, change = history[pair, 0, draw], history[pair, 1, draw]
        shares[pair] = _dot(step, direction) / _dot(step, change)
        for j in range(len(step)):
            direction[j] -= shares[pair] * change[j]
    for age in range(oldest, pairs):
        pair = age % len(history)
        step, change = history[pair, 0, draw], history[pair, 1, draw]
        share = shares[pair] - _dot(change, direction) / _dot(step, change)
        for j in range(len(step)):
            direction[j] += share * step[j]


@vectorized
def _dot(a: Array, b: Array) -> float:
    total = 0.0
    for j in range(len(a)):
        total += a[j] * b[j]
    return total


@vectorized
def _longest(x: Array) -> float:
    most = 0.0
    for j in range(len(x)):
        most = max(most, abs(x[j]))
    return most
