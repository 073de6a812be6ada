"""Resampling a predictive that yields values: by its own ``simulate``, or one step at a time."""

import copy
import inspect
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_postbayes._data import Array, Sample, as_values
from pymc_postbayes._numerics.schedule import urn, urn_limit
from pymc_postbayes.predictives.base import (
    Future,
    Population,
    Request,
    Resampler,
    Stage,
    joined,
)

MOST_IMPUTED = 1_000_000


def resampler_of(predictive: Any, request: Request) -> Resampler:
    """Prepare any predictive for ``request``, or refuse the pair."""
    if hasattr(predictive, "resampler"):
        return predictive.resampler(request)
    request.refuse_design(predictive)
    return Sequential(predictive, request)


def check_predictive(predictive: Any) -> None:
    """Refuse what is no predictive."""
    if isinstance(predictive, type) or not hasattr(predictive, "fit"):
        raise TypeError(
            "`predictive` must be an object such as pb.BayesianBootstrap(), with the brackets, or "
            f"your own pb.Predictive; got {predictive!r}."
        )


def fit_predictive(predictive: Any, data: Sample, covariates: Array | None) -> Any:
    """The fitted predictive, with ``sample`` and ``simulate`` added to a bare state."""
    # A user's `fit` may store its state on the object, or write to its arguments.
    fit = copy.deepcopy(predictive).fit
    if "weights" in inspect.signature(fit).parameters:
        given = None if covariates is None else covariates.copy()
        fitted = fit(data.values.copy(), given, weights=data.weights)
    else:
        rows = _repeats(predictive, data)
        fitted = fit(data.values[rows], None if covariates is None else covariates[rows])
    if hasattr(fitted, "simulate") or hasattr(predictive, "resampler"):
        return fitted
    if not (hasattr(fitted, "draw") and hasattr(fitted, "update")):
        raise TypeError(
            f"{type(predictive).__name__}.fit returned {fitted!r}. It must return a state with the "
            "methods draw(rng, covariates) and update(value, covariates), such as `self`."
        )
    return Stepwise(fitted, data.values.shape[1:], _repeats(predictive, data), covariates)


def _repeats(predictive: Any, data: Sample) -> np.ndarray:
    if (data.weights % 1).any() or data.size > max(MOST_IMPUTED, len(data.weights)):
        raise ValueError(
            f"{type(predictive).__name__} takes one row at a time, so `weights` must be whole "
            f"numbers with a sum of at most {MOST_IMPUTED:,}. Use BayesianBootstrap."
        )
    return np.repeat(np.arange(len(data.weights)), data.weights.astype(int))


class Sequential(Resampler):
    """Joins the values from a fit's ``simulate`` to the data."""

    def __init__(self, predictive: Any, request: Request) -> None:
        self.data, self.steps, self.jax = request.data, request.steps, request.jax
        self.conditional = request.covariates is not None
        self.read = request.populations or request.subject is not None
        finite = [step for step in self.steps if step < np.inf]
        self.kept = int(max(finite, default=0)) if self.read else 0
        self.fitted = fit_predictive(predictive, self.data, request.covariates)
        if self.kept > (most := getattr(self.fitted, "most_kept", MOST_IMPUTED)):
            raise ValueError(
                f"{type(predictive).__name__} imputes at most {most:,.0f} values one by one, but "
                f"`population` or `paths` needs {self.kept:,}. Leave them out for the limit."
            )
        self.cells = (len(self.data.values) + self.kept) * self.data.values[0].size
        self.cells = self.cells if self.kept else 1
        self.batch = getattr(self.fitted, "batch", self.batch)
        self.axes = getattr(self.fitted, "axes", self.axes)
        self.attrs = getattr(self.fitted, "attrs", self.attrs)

    def stages(self, rng: np.random.Generator, draws: range) -> Iterator[Stage]:
        last = self.data.size + self.steps[-1]
        limit = self.read and last == np.inf
        future = self.fitted.simulate(rng, len(draws), last, self.kept, limit, self.jax)
        for step in self.steps:
            population = future.limit
            if self.read and step < np.inf:
                rows = future.rows[:, : int(step)] if self.conditional else None
                population = joined(self.data, future.imputed[:, : int(step)], rows)
            yield Stage(population, curves=future.curves)


@dataclass(frozen=True, eq=False)
class Stepwise:
    """Runs a state's ``draw`` and ``update`` in Python, with covariates from Pólya's urn.

    The infinite limit is a sample of the last state, as large as all that it has learnt from: the
    noise in such a sample is the variance that further steps would have added.
    """

    state: Any
    row_shape: tuple[int, ...]
    source: np.ndarray  # the observed row of each repeat
    covariates: Array | None

    @property
    def steps(self) -> int:
        """The number of literal steps towards the limit."""
        return int(getattr(self.state, "steps", max(200, 4 * len(self.source))))

    @property
    def batch(self) -> int:
        return max(1, 20_000 // self.steps)

    @property
    def logpdf(self) -> Any:
        return self.state.logpdf

    def sample(self, size: int = 1, covariates: Any = None, random_seed: Any = None) -> Array:
        """Independent draws, of shape (size[, rows of ``covariates``][, columns])."""
        rng, state = np.random.default_rng(random_seed), self.state
        if covariates is None:
            return np.array([state.draw(rng, None) for _ in range(size)], float)
        rows = as_values("covariates", covariates)
        return np.array([[state.draw(rng, x) for x in rows] for _ in range(size)], float)

    def simulate(
        self, rng: np.random.Generator, draws: int, last: float, kept: int, limit: bool, jax: bool
    ) -> Future:
        n, steps = len(self.source), max(kept, self.steps) if limit else kept
        drawn = urn(n, draws, steps, rng)
        rows, later = self.source[drawn], np.empty((draws, 0), int)
        if limit:
            later = self.source[[rng.choice(n, n + steps, p=p) for p in urn_limit(n, drawn, rng)]]
        values = np.array([self._run(rng, *pair) for pair in zip(rows, later, strict=True)])
        population = None
        if limit:
            weights = np.full(later.shape, 1 / (n + steps))
            places = None if self.covariates is None else later
            population = Population(weights, values[:, steps:], places)
        return Future({}, values[:, :kept], rows[:, :kept], population)

    def _run(self, rng: np.random.Generator, rows: np.ndarray, later: np.ndarray) -> Array:
        """Values at ``rows``, each learnt from, and then at ``later`` from the last state."""
        state, values = copy.deepcopy(self.state), []
        for x in self._covariates(rows):
            values.append(state.draw(rng, x))
            updated = state.update(values[-1], x)
            state = state if updated is None else updated
        values += [state.draw(rng, x) for x in self._covariates(later)]
        if not values:
            return np.empty((0, *self.row_shape))
        name = f"{type(state).__name__}.draw"
        clean = as_values(f"what {name} returned", values)
        if clean[0].size != np.prod(self.row_shape):
            raise ValueError(
                f"{name} returned the shape {clean.shape[1:]}, but an observed row has "
                f"{self.row_shape}. It must return one row."
            )
        return clean.reshape(-1, *self.row_shape)

    def _covariates(self, rows: np.ndarray) -> Any:
        return [None] * len(rows) if self.covariates is None else self.covariates[rows]
