"""Evenly spread noise, and a NumPy generator that hands it to a black box.

A simulator whose every row is a function of that row's own random numbers may be given numbers
that are spread evenly over the rows. Each row keeps its distribution, and a few hundred rows
then describe it as well as tens of thousands of independent ones.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from scipy import special
from scipy.stats import qmc

_EDGE = 2.0**-53


@lru_cache(maxsize=8)
def midpoints(rows: int, columns: int, seed: int = 0) -> np.ndarray:
    """Scrambled Sobol' points, moved so that each column holds the midpoints of `rows` strata.

    The first column is in increasing order.
    """
    points = qmc.Sobol(columns, rng=seed).random_base2(math.ceil(math.log2(rows)))[:rows]
    points = points[points[:, 0].argsort()]
    grid = (points.argsort(axis=0).argsort(axis=0) + 0.5) / rows
    grid.flags.writeable = False
    return grid


@lru_cache(maxsize=8)
def _shuffled_midpoints(rows: int, columns: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(midpoints(rows, columns))


def stratified(rows: int, columns: int, rng: np.random.Generator) -> np.ndarray:
    """Evenly spread points in no order, each uniform on the cube (Cranley and Patterson 1976)."""
    points = _shuffled_midpoints(rows, columns) + rng.random(columns)
    points -= points >= 1
    return np.maximum(points, _EDGE, out=points)


def _by_inversion(name: str, quantile: Callable[..., np.ndarray], **defaults: Any) -> Any:
    """Make the method `name`, whose arguments before ``size`` are `defaults`."""
    native = getattr(np.random.Generator, name)
    names = (*defaults, "size")

    def method(self: "TableGenerator", *args: Any, **kwargs: Any) -> Any:
        given = defaults | dict(zip(names, args, strict=False)) | kwargs
        size = given.pop("size", None)
        if len(args) <= len(names) and given.keys() == defaults.keys():
            params = [np.asarray(value, dtype=float) for value in given.values()]
            uniforms = self.take(np.broadcast(0, *params).shape if size is None else size)
            if uniforms is not None:
                return quantile(uniforms, *params)
        return native(self, *args, **kwargs)

    return method


def _positive(value: np.ndarray) -> np.ndarray:
    """Refuse a negative scale, as NumPy's own methods do."""
    if (value < 0).any():
        raise ValueError("scale < 0")
    return value


def _normal(u: np.ndarray, loc: np.ndarray, scale: np.ndarray) -> np.ndarray:
    return loc + _positive(scale) * special.ndtri(u)


def _exponential(u: np.ndarray) -> np.ndarray:
    return -np.log1p(-u)


class TableGenerator(np.random.Generator):
    """A generator that fills arrays from the columns of a table of uniforms, by inversion.

    A request is served from the table if exactly one of its axes is as long as the table. Any
    other request, and any method not listed here, draws from the bit generator as usual.

    Attributes
    ----------
    used : int
        How many columns have been asked for, whether or not the table held them.
    """

    def __init__(self, bit_generator: np.random.BitGenerator, table: np.ndarray) -> None:
        super().__init__(bit_generator)
        self.table = table
        self.used = 0

    def take(self, size: Any) -> np.ndarray | None:
        """Return the next uniforms in the shape `size`, or None if the table cannot give them."""
        shape = tuple(size) if np.iterable(size) else (size,)
        rows, columns = self.table.shape
        if shape.count(rows) != 1:
            return None
        start = self.used
        self.used += int(math.prod(shape)) // rows
        if self.used > columns:
            return None
        axis = shape.index(rows)
        block = self.table[:, start : self.used].reshape(rows, *shape[:axis], *shape[axis + 1 :])
        return np.array(np.moveaxis(block, 0, axis) if axis else block, order="C")

    # `multivariate_normal` and SciPy's `rvs` are built on these.
    random = _by_inversion("random", lambda u: u)
    uniform = _by_inversion("uniform", lambda u, a, b: a + (b - a) * u, low=0.0, high=1.0)
    standard_normal = _by_inversion("standard_normal", special.ndtri)
    normal = _by_inversion("normal", _normal, loc=0.0, scale=1.0)
    lognormal = _by_inversion(
        "lognormal", lambda u, mean, sd: np.exp(_normal(u, mean, sd)), mean=0.0, sigma=1.0
    )
    standard_exponential = _by_inversion("standard_exponential", _exponential)
    exponential = _by_inversion(
        "exponential", lambda u, scale: _positive(scale) * _exponential(u), scale=1.0
    )
    weibull = _by_inversion("weibull", lambda u, a: _exponential(u) ** (1 / _positive(a)), a=None)
    logistic = _by_inversion(
        "logistic", lambda u, a, b: a + _positive(b) * special.logit(u), loc=0.0, scale=1.0
    )
    gumbel = _by_inversion(
        "gumbel", lambda u, a, b: a - _positive(b) * np.log(-np.log(u)), loc=0.0, scale=1.0
    )
    laplace = _by_inversion(
        "laplace",
        lambda u, a, b: a + _positive(b) * np.sign(u - 0.5) * _exponential(np.abs(2 * u - 1)),
        loc=0.0,
        scale=1.0,
    )
    standard_cauchy = _by_inversion("standard_cauchy", lambda u: np.tan(np.pi * (u - 0.5)))
    standard_t = _by_inversion("standard_t", lambda u, df: special.stdtrit(df, u), df=None)
    standard_gamma = _by_inversion(
        "standard_gamma", lambda u, a: special.gammaincinv(a, u), shape=None
    )
    gamma = _by_inversion(
        "gamma", lambda u, a, b: _positive(b) * special.gammaincinv(a, u), shape=None, scale=1.0
    )
    chisquare = _by_inversion(
        "chisquare", lambda u, df: 2 * special.gammaincinv(df / 2, u), df=None
    )
    beta = _by_inversion("beta", lambda u, a, b: special.betaincinv(a, b, u), a=None, b=None)
