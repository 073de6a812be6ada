"""What a predictive is, and what passes between it and the driver."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from pymc_postbayes._data import Array, Sample

Axes = tuple[Mapping[str, tuple[str, ...]], Mapping[str, Any]]


@runtime_checkable
class Predictive(Protocol):
    """A rule for the next observation, given those so far.

    ``fit`` returns a state, which may be of the same class, with two methods:

    - ``draw(rng, covariates)`` returns the next value, using the NumPy generator ``rng``;
    - ``update(value, covariates)`` learns from it, in place or by returning a new state.

    ``covariates`` is one row of them, or None. Every posterior draw works on a deep copy of the
    state. :func:`check_martingale` tests whether the rule is a valid one.

    Examples
    --------
    >>> class RunningMean(pb.Predictive):
    ...     def fit(self, observed, covariates=None):
    ...         self.mean, self.count = observed.mean(), len(observed)
    ...         return self
    ...
    ...     def draw(self, rng, covariates):
    ...         return rng.normal(self.mean, 1.0)
    ...
    ...     def update(self, value, covariates):
    ...         self.count += 1
    ...         self.mean += (value - self.mean) / self.count
    """

    def fit(self, observed: Any, covariates: Any = None) -> Any:
        """The state after these rows."""


class Population(NamedTuple):
    """A population for each draw, as weighted atoms.

    Attributes
    ----------
    weights
        Of shape (draws, atoms); each row sums to one.
    values
        Of shape (draws, atoms[, columns]), or None where the atoms are the observed rows.
    rows
        The observed row whose covariates each atom has, of shape (atoms,) or (draws, atoms), or
        None where that does not matter.
    """

    weights: Array
    values: Array | None = None
    rows: np.ndarray | None = None


class Future(NamedTuple):
    """What a fit's ``simulate(rng, draws, last, kept, limit, jax)`` returns.

    It resamples up to observation ``last``, which may be infinite.

    Attributes
    ----------
    curves
        Arrays by name, each with the draws first. The fit's ``axes`` gives their labels.
    imputed
        The first values drawn, of shape (draws, kept[, columns]).
    rows
        The observed row whose covariates each of those has, of shape (draws, kept).
    limit
        The infinite population, if it was asked for.
    """

    curves: dict[str, Array]
    imputed: Array
    rows: np.ndarray
    limit: Population | None


@dataclass(frozen=True, eq=False)
class Request:
    """What is to be resampled, and how far.

    Attributes
    ----------
    data, covariates, importance, groups
        The rows, and what goes with each; ``groups`` are codes from zero.
    steps
        The rising numbers of imputed values at which to report. The last may be infinite.
    populations
        Whether a population is needed at each step, even if the parameters are known without it.
    subject
        The model, as a ``martingale.subject.Subject``; None for plain data.
    draws, seed, cores, progressbar
        For a predictive that prepares all its draws at once.
    """

    data: Sample
    steps: tuple[float, ...] = (np.inf,)
    covariates: Array | None = None
    importance: Array | None = None
    groups: np.ndarray | None = None
    populations: bool = True
    subject: Any = None
    jax: bool = False
    draws: int = 1
    seed: Any = None
    cores: int | None = None
    progressbar: bool = False

    def refuse_design(self, predictive: object) -> None:
        """Refuse survey weights and clusters, for a predictive that draws rows one by one."""
        for name in ("importance", "groups"):
            if getattr(self, name) is not None:
                raise ValueError(
                    f"{type(predictive).__name__} treats rows as exchangeable, so it cannot honour "
                    f"`{name}`. Use BayesianBootstrap."
                )


class Stage(NamedTuple):
    """A batch of draws at one step.

    Attributes
    ----------
    population
        The data and the values imputed so far, unless nothing is to be read off them.
    thetas
        The model's unconstrained parameters, (draws, size), where the predictive knows them.
    converged
        Marks the draws that can be trusted; None if all can.
    curves
        Further arrays to keep, by name, from the last step.
    size
        The number of observations that a prior is weighed against, if not that of the data.
    """

    population: Population | None
    thetas: Array | None = None
    converged: np.ndarray | None = None
    curves: Mapping[str, Array] = {}
    size: float | None = None


class Resampler(ABC):
    """A predictive that is ready to meet a :class:`Request`; its ``resampler(request)`` makes one.

    Attributes
    ----------
    cells
        About how many numbers one draw holds in memory.
    batch
        The most draws to take at once; None if a draw costs little more than its ``cells``.
    knows_thetas
        Whether every stage comes with its ``thetas``.
    axes
        The dims of each curve, and their coordinates.
    attrs
        What was chosen from the data, as numbers and strings.
    """

    cells: int = 1
    batch: int | None = 250
    knows_thetas: bool = False
    axes: Axes = ({}, {})
    attrs: Mapping[str, Any] = {}

    @abstractmethod
    def stages(self, rng: np.random.Generator, draws: range) -> Iterator[Stage]:
        """One stage for each of the request's steps, for the draws with these numbers."""


def joined(data: Sample, imputed: Array, rows: np.ndarray | None) -> Population:
    """The data together with each draw's ``imputed`` values, at the covariates of ``rows``."""
    draws, count = imputed.shape[:2]
    weights = np.append(data.weights, np.ones(count)) / (data.size + count)
    if not count:
        return Population(np.tile(weights, (draws, 1)))
    seen = np.broadcast_to(data.values, (draws, *data.values.shape))
    values = np.concatenate([seen, imputed.reshape(draws, count, *seen.shape[2:])], axis=1)
    if rows is not None:
        rows = np.hstack([np.broadcast_to(np.arange(seen.shape[1]), seen.shape[:2]), rows])
    return Population(np.tile(weights, (draws, 1)), values, rows)
