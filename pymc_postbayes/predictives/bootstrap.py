"""The Bayesian bootstrap, with survey weights, clusters and finite populations."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from pymc_postbayes._data import Array, Sample, as_values
from pymc_postbayes._numerics.dirichlet import flat_dirichlet, pooled
from pymc_postbayes.predictives.base import Population, Request, Resampler, Stage

_MOST_REPEATS = 10  # on average; past this, one gamma variate is cheaper than a row's exponentials


@dataclass(frozen=True)
class BayesianBootstrap:
    r"""The Pólya urn: the next value is one of those so far, each as likely as any other.

    In the limit the observed rows have the weights :math:`\mathrm{Dirichlet}(1, \dots, 1)`. It
    assumes nothing about the distribution, and never yields a value that was not observed.

    References
    ----------
    Rubin (1981), "The Bayesian bootstrap"; Lo (1988), "A Bayesian bootstrap for a finite
    population".

    Examples
    --------
    >>> result = pb.sample_martingale(observed=[1, 2, 3, 6], statistics=["mean", "median"])
    """

    ignores_order: ClassVar[bool] = True

    def fit(self, observed: Any, covariates: Any = None, weights: Any = None) -> "Empirical":
        """The predictive after these rows, which is their empirical distribution."""
        _refuse_covariates(covariates)
        return Empirical(Sample.of("observed", observed, weights))

    def resampler(self, request: Request) -> "Urn":
        """The driver's route: Dirichlet weights, and multinomial counts under them."""
        return Urn(request)


@dataclass(frozen=True, eq=False)
class Empirical:
    """What ``BayesianBootstrap.fit`` returns.

    Attributes
    ----------
    prequential : float
        Minus infinity, since the urn gives no chance to a value before it has seen it.
    """

    data: Sample
    prequential: float = -np.inf

    def logpdf(self, y: Any, covariates: Any = None) -> Array:
        """The log of the share of the rows that equal each of ``y``."""
        with np.errstate(divide="ignore"):
            return np.log(self._share(np.equal, y, covariates))

    def cdf(self, y: Any, covariates: Any = None) -> Array:
        """The share of the rows at or below each of ``y``, in every column."""
        return self._share(np.less_equal, y, covariates)

    def sample(self, size: int = 1, covariates: Any = None, random_seed: Any = None) -> Array:
        """Independent draws, of shape (size[, columns])."""
        _refuse_covariates(covariates)
        rng, data = np.random.default_rng(random_seed), self.data
        return rng.choice(data.values, size, p=data.weights / data.size)

    def _share(self, relation: np.ufunc, y: Any, covariates: Any) -> Array:
        _refuse_covariates(covariates)
        values, shares, points = self.data.values, self.data.weights, as_values("y", y)
        if values.ndim == 1:
            order = np.argsort(values)
            sums = np.append(0, np.cumsum(shares[order]))
            below, upto = (sums[values[order].searchsorted(points, x)] for x in ("left", "right"))
            found = upto - below if relation is np.equal else upto
            return (found / sums[-1]).reshape(np.shape(y))[()]
        if points.shape[1 - values.ndim :] != values.shape[1:]:
            raise ValueError(f"`y` must hold rows of shape {values.shape[1:]}; got {points.shape}.")
        table = values.reshape(len(values), -1)
        rows = points.reshape(-1, table.shape[1])
        found = np.array([shares @ relation(table, row).all(axis=1) for row in rows])
        return (found / self.data.size).reshape(points.shape[: 1 - values.ndim])[()]


def _refuse_covariates(covariates: Any) -> None:
    if covariates is not None:
        raise ValueError(
            "BayesianBootstrap repeats whole rows, so it has no prediction at given `covariates`. "
            "Leave them out, or use Copula or a model."
        )


@dataclass(frozen=True, eq=False)
class Dirichlet:
    """Draws of the Dirichlet distribution with these ``masses``, which may be zero.

    Whole masses give the draws of so many separate entries, summed.
    """

    masses: Array

    @cached_property
    def size(self) -> int:
        """The numbers that one draw takes."""
        return len(self.masses if self._owners is None else self._owners)

    def draw(self, rng: np.random.Generator, draws: int) -> Array:
        if self._owners is None:
            return rng.dirichlet(self.masses, draws)
        weights = flat_dirichlet(np.uint64(rng.bit_generator.random_raw()), draws, self.size)
        return weights if self._flat else pooled(weights, self._owners, len(self.masses))

    @cached_property
    def _flat(self) -> bool:
        return bool((self.masses == 1).all())

    @cached_property
    def _owners(self) -> np.ndarray | None:
        masses = self.masses
        if masses.sum() > max(_MOST_REPEATS * len(masses), 1000) or (masses % 1).any():
            return None
        return np.repeat(np.arange(len(masses)), masses.astype(int))


class Urn(Resampler):
    """Resamples units: rows, or clusters of them.

    Each row stands for some unobserved rows, its ``excess``. A unit's chance of being drawn next
    is in proportion to its excess and to its Dirichlet weight, so that equal importance gives
    Pólya's urn exactly. Before the last step, the rest of a population counts as expected.
    """

    batch = None

    def __init__(self, request: Request) -> None:
        data, self.steps, self.groups = request.data, request.steps, request.groups
        self.frequencies, self.even = data.weights, request.importance is None
        self.excess = _excess(data, request.importance, self.steps[-1])
        if self.groups is None:
            masses, totals, sizes = data.weights, self.excess, data.weights
        else:
            totals, sizes = (np.bincount(self.groups, x) for x in (self.excess, data.weights))
            masses = (sizes > 0).astype(float)
        self.dirichlet = Dirichlet(masses)
        self.tilt = _ratio(totals, sizes)
        self.chances = _normalized(self.tilt * masses)
        self.units = masses.sum()
        self.units_a_row = (self.tilt @ masses) / self.excess.sum()
        self.cells = max(self.dirichlet.size, len(data.weights))

    def stages(self, rng: np.random.Generator, draws: range) -> Iterator[Stage]:
        limit = self.dirichlet.draw(rng, len(draws))
        if not self.even:
            limit = _normalized(limit * self.tilt)
        counts: Any = 0
        last, done = self._units(self.steps[-1]), 0.0
        for step in map(self._units, self.steps):
            shares = limit
            if step < np.inf:
                counts, done = counts + rng.multinomial(int(step - done), limit), step
                shares = (self.units * self.chances + counts) / (self.units + step)
                if 0 < last < np.inf:
                    shares = (counts + (last - step) * shares) / last
            yield Stage(Population(self._weights(shares)))

    def _units(self, rows: float) -> float:
        """The units to draw for so many imputed rows."""
        return float(np.round(rows if self.groups is None else rows * self.units_a_row))

    def _weights(self, shares: Array) -> Array:
        """The rows' weights, from the units' shares of the unobserved population."""
        last = self.steps[-1]
        if self.groups is not None:
            weights = shares[:, self.groups] * _ratio(self.excess, self.chances[self.groups])
            shares = _normalized(weights)
        if last == np.inf:
            return shares
        return (self.frequencies + last * shares) / (self.frequencies.sum() + last)


def _excess(data: Sample, importance: Array | None, imputed: float) -> Array:
    """How many unobserved rows each row stands for; in proportion only, if those are infinite."""
    if imputed in (0, np.inf):
        return data.weights if importance is None else data.weights * importance
    if importance is None:
        return data.weights * imputed / data.size
    total = data.size + imputed
    excess = data.weights * (importance * total / (data.weights @ importance) - 1)
    # A row that was certain to be sampled may fall a little below one in the scaling.
    if -excess[excess < 0].sum() > 0.01 * total:
        raise ValueError(
            f"In a `population` of {total:.0f}, `importance` has many rows stand for less than "
            "themselves. Pass the size of the population that the weights were made for."
        )
    return _normalized(excess.clip(0)) * imputed


def _normalized(weights: Array) -> Array:
    return weights / weights.sum(axis=-1, keepdims=True)


def _ratio(top: Array, bottom: Array) -> Array:
    return np.divide(top, bottom, out=np.zeros(len(top)), where=bottom > 0)
