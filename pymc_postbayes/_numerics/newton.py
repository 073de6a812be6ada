"""Newton's recursion for a mixing distribution on fixed atoms.

Normal data and atoms come in units of the kernel's sd. Poisson atoms are the means.
"""

import math

import numpy as np

from pymc_postbayes._numerics import normal
from pymc_postbayes._numerics.copula import Array
from pymc_postbayes._numerics.elementary import vectorized


@normal.inlined
def _update(
    masses: Array, atoms: Array, logs: Array, value: float, rate: float, work: Array
) -> float:
    """Move ``masses`` towards their posterior; return the value's density, less a constant.

    ``logs`` holds the logs of Poisson atoms, and is empty for the Normal kernel.
    """
    total = 0.0
    if len(logs):
        peak = value * math.log(value) - value if value > 0 else 0.0
        for k in range(len(masses)):
            work[k] = masses[k] * normal.exp(value * logs[k] - atoms[k] - peak)
            total += work[k]
    else:
        for k in range(len(masses)):
            work[k] = masses[k] * normal.exp(-0.5 * (value - atoms[k]) ** 2)
            total += work[k]
    gain = rate / total
    for k in range(len(masses)):
        masses[k] = max((1 - rate) * masses[k] + gain * work[k], 1e-200)
    return total


@vectorized
def fit(masses: Array, atoms: Array, logs: Array, values: Array, rate: Array) -> float:
    """Update ``masses`` on the values in turn, and return their summed one-step log density."""
    work, score = np.empty(len(masses)), 0.0
    for i, value in enumerate(values):
        score += math.log(_update(masses, atoms, logs, value, rate[i], work))
        if len(logs) == 0:
            score -= 0.5 * math.log(2 * math.pi)
        elif value > 0:
            score += value * math.log(value) - value - math.lgamma(value + 1)
    return score


@vectorized
def resample(
    masses: Array, atoms: Array, logs: Array, rate: Array, values: Array, rng: np.random.Generator
) -> None:
    """Continue each draw's ``masses``, keeping its first imputed values in ``values``."""
    work = np.empty(len(atoms))
    for draw in range(len(masses)):
        now = masses[draw]
        for i in range(len(rate)):
            left, k = rng.random() - now[0], 0
            while left > 0 and k < len(atoms) - 1:
                k += 1
                left -= now[k]
            value = rng.poisson(atoms[k]) if len(logs) else atoms[k] + rng.standard_normal()
            _update(now, atoms, logs, value, rate[i], work)
            if i < values.shape[1]:
                values[draw, i] = value
