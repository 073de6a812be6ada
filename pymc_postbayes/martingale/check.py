"""Testing by simulation whether a predictive is a martingale."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import stats

from pymc_postbayes._data import Array, Sample
from pymc_postbayes._parallel import as_count, spawn_seeds
from pymc_postbayes.martingale.request import find_model, make_request
from pymc_postbayes.martingale.subject import Subject
from pymc_postbayes.predictives.base import Population, Request
from pymc_postbayes.predictives.stepwise import check_predictive, resampler_of

_LEVELS = (0.05, 0.25, 0.5, 0.75, 0.95)
_FALSE_ALARMS = 1e-4
_MOST_COVARIATES = 8
_CELLS = 2**18


@dataclass(frozen=True)
class MartingaleCheck:
    """What :func:`check_martingale` found.

    Attributes
    ----------
    passed : bool
        False if some change exceeds the tolerance by more than Monte Carlo error can explain.
    drift : float
        The size of the clearest change in the chance of an event, between early and late values.
    error : float
        Its Monte Carlo standard error.
    """

    passed: bool
    drift: float
    error: float

    def __bool__(self) -> bool:
        return self.passed


def check_martingale(
    predictive: Any,
    observed: Any = None,
    covariates: Any = None,
    *,
    model: Any = None,
    draws: int = 2000,
    steps: int = 256,
    tolerance: float = 0.005,
    random_seed: Any = 0,
) -> MartingaleCheck:
    """Test that a predictive does not drift as it learns from its own draws.

    For a martingale every future value has the distribution of the first. The test imputes many
    sequences, and compares the last half of each with earlier stretches, at five quantiles of
    each column; with covariates, also on the rows above each one's median.

    Parameters
    ----------
    predictive : Predictive
        The rule to test.
    observed, covariates, model
        As in :func:`sample_martingale`.
    draws, steps : int
        The number of sequences, and their length.
    tolerance : float, default 0.005
        The change in a probability that is too small to matter.
    random_seed : int or Generator, default 0
        Seeds the simulation.

    Returns
    -------
    MartingaleCheck
        With ``passed``, ``drift`` and its standard ``error``.

    Examples
    --------
    >>> pb.check_martingale(pb.BayesianBootstrap(), [1, 2, 3, 6]).passed
    True
    """
    check_predictive(predictive)
    if as_count("draws", draws) < 50 or as_count("steps", steps) < 4 or not tolerance >= 0:
        raise ValueError("The check needs 50 `draws`, 4 `steps` and a `tolerance` of zero or more.")
    seeds, subject = spawn_seeds(random_seed, 2), None
    if (model := find_model(predictive, model, observed)) is not None:
        subject = Subject.of(model, predictive, covariates=covariates)
    data = subject.data if subject else Sample.of("observed", observed)
    ends = np.unique(np.maximum(steps // np.array([256, 64, 16, 4, 2, 1]), 1))
    request = make_request(data, covariates=covariates, subject=subject, draws=draws, seed=seeds[0])
    request = replace(request, steps=(0.0, *ends.astype(float)))
    resampler, events = resampler_of(predictive, request), _Events(request)

    rng, parts = np.random.default_rng(seeds[1]), []
    batch = max(1, min(resampler.batch or draws, _CELLS // resampler.cells))
    for start in range(0, draws, batch):
        stages = resampler.stages(rng, range(draws)[start : start + batch])
        parts.append([events.chances(stage.population) for stage in stages])
    counts = np.concatenate(parts, axis=1) * (data.size + np.array(request.steps))[:, None, None]
    rates = np.diff(counts, axis=0) / np.diff(request.steps)[:, None, None]
    changes = rates[-1] - rates[:-1]
    sizes = np.abs(changes.mean(axis=1)).ravel()
    # An event that a short stretch never shows is no more certain than one in all the draws.
    errors = np.hypot(changes.std(axis=1, ddof=1).ravel() / np.sqrt(draws), 1 / draws)
    excess = sizes - stats.t.isf(_FALSE_ALARMS / 2 / len(sizes), draws - 1) * errors
    worst = excess.argmax()
    return MartingaleCheck(
        bool(excess[worst] <= tolerance), sizes[worst].item(), errors[worst].item()
    )


class _Events:
    """The events whose chances must not change: a column below a quantile, on some of the rows."""

    def __init__(self, request: Request) -> None:
        data, covariates = request.data, request.covariates
        self.values = data.values.reshape(len(data.values), -1)
        self.cuts = np.quantile(self.values, _LEVELS, axis=0)
        self.subsets = np.ones((len(self.values), 1))
        if covariates is not None:
            table = covariates.reshape(len(covariates), -1)[:, :_MOST_COVARIATES]
            self.subsets = np.hstack([self.subsets, table > np.median(table, axis=0)])

    def chances(self, population: Population | None) -> Array:
        assert population is not None
        weights, values, rows = population
        values = self.values[None] if values is None else values.reshape(*weights.shape, -1)
        below = (values[:, :, None] <= self.cuts).reshape(*values.shape[:2], -1)
        if population.values is None:
            rows = np.arange(len(self.values))
        subsets = self.subsets[:1] if rows is None else self.subsets[rows]
        return ((weights[..., None] * subsets).swapaxes(1, 2) @ below).reshape(len(weights), -1)
