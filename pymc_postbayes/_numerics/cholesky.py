"""Cholesky factors of many sparse matrices that share one pattern.

A lower triangle is stored by columns, the diagonal first in each. The pattern includes the fill.
"""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from pymc_postbayes._numerics.elementary import vectorized

Array: TypeAlias = NDArray[np.float64]
Index: TypeAlias = NDArray[np.int64]


@vectorized
def factorize(entries: Array, starts: Index, rows: Index) -> NDArray[np.bool_]:
    """Factor each row of ``entries`` in place, and tell which were positive definite.

    The others get the factor of a matrix that is, which still gives a direction of descent.
    """
    definite = np.ones(len(entries), np.bool_)
    for k in range(len(entries)):
        x = entries[k]
        for column in range(len(starts) - 1):
            first, last = starts[column], starts[column + 1]
            if not x[first] > 0:
                definite[k] = False
                x[first] = max(abs(x[first]), 1.0)
                x[first + 1 : last] = 0.0
            x[first] = np.sqrt(x[first])
            for i in range(first + 1, last):
                x[i] /= x[first]
            for j in range(first + 1, last):
                place, end = starts[rows[j]], starts[rows[j] + 1]
                for i in range(j, last):
                    if rows[place] != rows[i]:
                        place += np.searchsorted(rows[place:end], rows[i])
                    x[place] -= x[i] * x[j]
                    place += 1
    return definite


@vectorized
def solve(
    factors: Array, which: Index, starts: Index, rows: Index, vectors: Array, transposed: bool
) -> Array:
    """Divide each of ``vectors`` by the factor ``which`` names, or by its transpose."""
    found, size = vectors.copy(), len(starts) - 1
    for k in range(len(found)):
        x, y = factors[which[k]], found[k]
        if transposed:
            for column in range(size - 1, -1, -1):
                rest = y[column]
                for i in range(starts[column] + 1, starts[column + 1]):
                    rest -= x[i] * y[rows[i]]
                y[column] = rest / x[starts[column]]
        else:
            for column in range(size):
                y[column] /= x[starts[column]]
                for i in range(starts[column] + 1, starts[column + 1]):
                    y[rows[i]] -= x[i] * y[column]
    return found
