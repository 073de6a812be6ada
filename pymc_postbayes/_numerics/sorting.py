"""Sorting inside compiled kernels, and merging of equal rows."""

import numba
import numpy as np

_SMALL = 24


@numba.njit(cache=True, nogil=True, error_model="numpy")
def order(values: np.ndarray) -> np.ndarray:
    """The stable permutation that sorts finite values, in about linear time.

    Values are dealt into as many equal buckets as there are values. A crowded bucket is dealt
    again, so that an outlier costs one more pass, and an insertion sort finishes.
    """
    size = values.size
    index = np.arange(size)
    ascending = True
    for i in range(1, size):
        ascending &= values[i - 1] <= values[i]
    if ascending:
        return index

    buckets = np.empty(size, np.int64)
    dealt = np.empty(size, np.int64)
    ends = np.empty(size + 1, np.int64)
    pending = np.empty((size // _SMALL + 1, 2), np.int64)
    pending[0, 0], pending[0, 1] = 0, size
    waiting = 1
    while waiting:
        waiting -= 1
        start, stop = pending[waiting, 0], pending[waiting, 1]
        count = stop - start
        low = high = values[index[start]]
        for i in range(start, stop):
            low, high = min(low, values[index[i]]), max(high, values[index[i]])
        span = 0.5 * high - 0.5 * low
        if not 0.0 < span < np.inf:
            continue
        for b in range(count + 1):
            ends[b] = 0
        for i in range(start, stop):
            place = (0.5 * values[index[i]] - 0.5 * low) / span * (count - 1)
            buckets[i] = int(place) if place > 0.0 else 0
            ends[buckets[i] + 1] += 1
        for b in range(count):
            if _SMALL < ends[b + 1] < count:
                pending[waiting, 0] = start + ends[b]
                pending[waiting, 1] = start + ends[b] + ends[b + 1]
                waiting += 1
            ends[b + 1] += ends[b]
        for i in range(start, stop):
            dealt[start + ends[buckets[i]]] = index[i]
            ends[buckets[i]] += 1
        for i in range(start, stop):
            index[i] = dealt[i]

    for i in range(1, size):
        moved = index[i]
        j = i
        while j and values[index[j - 1]] > values[moved]:
            index[j] = index[j - 1]
            j -= 1
        index[j] = moved
    return index


@numba.njit(cache=True, nogil=True)
def finite(values: np.ndarray) -> bool:
    """Whether a vector is fit for `order`."""
    good = True
    for i in range(values.size):
        good &= abs(values[i]) < np.inf
    return good


@numba.njit(cache=True, nogil=True)
def take(values: np.ndarray, index: np.ndarray) -> np.ndarray:
    """``values[index]`` for vectors, which compiles far faster than fancy indexing."""
    taken = np.empty(index.size)
    for i in range(index.size):
        taken[i] = values[index[i]]
    return taken


@numba.njit(cache=True, nogil=True)
def rank(ascending: np.ndarray, value: float) -> int:
    """How many of the sorted values are at most ``value``."""
    low, high = 0, ascending.size
    while low < high:
        middle = (low + high) >> 1
        if ascending[middle] <= value:
            low = middle + 1
        else:
            high = middle
    return low


def merge_rows(
    values: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct rows in lexicographic order, their summed weights, and each row's place.

    Columns are read only until the rows are told apart, which one continuous column does.
    """
    columns = values.reshape(len(values), -1).T
    levels, places = np.unique(columns[0], return_inverse=True)
    count = levels.size
    for column in columns[1:]:
        if count == len(values):
            break
        levels, codes = np.unique(column, return_inverse=True)
        pairs, places = np.unique(places * levels.size + codes, return_inverse=True)
        count = pairs.size
    distinct = np.empty((count, *values.shape[1:]))
    distinct[places] = values
    return distinct, np.bincount(places, weights, count), places
