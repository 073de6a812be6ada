"""The steps that stand for the rest of a population, and the covariates that they get."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pymc_postbayes._numerics.copula import Array, rates
from pymc_postbayes._numerics.elementary import vectorized

FINE, COARSE = 2048, 768  # merged steps, where a step is cheap and where it is dear


class Schedule(NamedTuple):
    """Each step's rate, and the boost on its weight: it stands for ``boost**2`` real steps."""

    rate: Array
    boost: Array

    @classmethod
    def between(cls, done: int, last: float, literal: int = 0, count: int = FINE) -> "Schedule":
        """From observation ``done`` to ``last``, which may be infinite.

        The first ``literal`` steps, and all early ones, are real. Later steps are merged into
        ``count`` of equal variance, so none of the variance is lost to truncation.
        """
        end = max(done + literal, count // 2)
        if last <= end + 4 * count:
            return cls(rates(done + 1, int(last)), np.ones(int(last) - done))
        # The squared rates after observation i sum to 4 / (i + 2), within O(1 / i**3).
        before, after = 1 / (end + 2), 1 / (last + 2)
        merged = 2 * (before + (after - before) * (np.arange(count) + 0.5) / count)
        boost = np.sqrt(4 * (before - after) / count) / merged
        return cls(np.append(rates(done + 1, end), merged), np.append(np.ones(end - done), boost))


def urn(rows: int, draws: int, steps: int, rng: np.random.Generator) -> NDArray[np.int64]:
    """Row numbers, (draws, steps), from Pólya's urn: the Bayesian bootstrap, step by step."""
    if rows == 1:
        return np.zeros((draws, steps), np.int64)
    return _follow((rng.random((draws, steps)) * (rows + np.arange(steps))).astype(np.int64), rows)


def urn_limit(rows: int, drawn: NDArray[np.int64], rng: np.random.Generator) -> Array:
    """The shares that the rows have in the end, in urns from which ``drawn`` came first."""
    shares = rng.standard_gamma([1.0 + np.bincount(row, minlength=rows) for row in drawn])
    return shares / shares.sum(axis=1, keepdims=True)


@vectorized
def _follow(balls: NDArray[np.int64], rows: int) -> NDArray[np.int64]:
    for drawn in balls:
        for i in range(len(drawn)):
            if drawn[i] >= rows:
                drawn[i] = drawn[drawn[i] - rows]
    return balls
