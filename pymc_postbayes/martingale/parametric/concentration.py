"""How far to trust the model: the default concentration of ``Semiparametric``."""

import numpy as np

from pymc_postbayes._data import Array
from pymc_postbayes.martingale.parametric.family import Family

_MOST_SHARE = 0.8
_MOST_ROWS = 100_000
# Typical Anderson-Darling statistics under a true model: with its parameters fitted to the same
# rows, and for a quarter of those rows.
_FITTED, _PART = 0.4, 0.8


def choose_concentration(family: Family, centre: Array) -> float:
    """Give the model the share of the data's distance from it that noise would explain.

    That is the mixture of the model and the empirical distribution with the least expected error.
    The distance is Anderson and Darling's, on each row's rank among simulations of it. A regression
    is also judged within quarters of its fitted values, and a table by its worst column.
    """
    data, rng = family.data, np.random.default_rng(0)
    repeats = data.weights * min(1.0, _MOST_ROWS / data.size)
    rows = np.repeat(np.arange(len(repeats)), (repeats + rng.random(len(repeats))).astype(int))
    if len(rows) < 8:
        return 0.0
    values = data.values[rows].reshape(len(rows), -1)
    count = 400_000 if family.identical else max(20, min(400, 4_000_000 // len(repeats)))
    simulated = family.replicates(centre, rng, count)
    share = _MOST_SHARE
    for column, drawn in zip(values.T, simulated.reshape(*simulated.shape[:2], -1).T, strict=True):
        if family.identical:
            below, upto = (np.sort(drawn[0]).searchsorted(column, x) for x in ("left", "right"))
        else:
            below, upto = (f(drawn[rows], column[:, None]).sum(1) for f in (np.less, np.less_equal))
        levels = (below + rng.random(len(rows)) * (upto - below + 1)) / (count + 1)
        share = min(share, _FITTED / _anderson_darling(levels))
        if not family.identical:
            parts = np.array_split(levels[np.argsort(np.median(drawn, axis=1)[rows])], 4)
            share = min(share, _PART / np.mean([_anderson_darling(x) for x in parts]))
    return float(data.size * share / (1 - share))


def _anderson_darling(levels: Array) -> float:
    ordered, n = np.sort(levels), len(levels)
    return -n - (2 * np.arange(n) + 1) @ (np.log(ordered) + np.log1p(-ordered[::-1])) / n
