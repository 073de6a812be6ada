"""A fit as a forecaster of rows that it has not seen."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pymc_postbayes._data import Array, Sample
from pymc_postbayes.comparison.omission import Units
from pymc_postbayes.comparison.predictions import Predictor
from pymc_postbayes.comparison.refits import Method, Refit
from pymc_postbayes.comparison.scores import ELPD, EVENNESS, Forecast
from pymc_postbayes.generalized.fitted import Fitted
from pymc_postbayes.generalized.importance import Proposal, adapt, effective_share, smoothed_weights

_CELLS_IN_MEMORY = 2.5e7  # draws times rows, in each of three arrays
_CELLS_IN_CACHE = 2**16
_FAR_ROWS = 5  # the most rows whose density is integrated afresh
_FAR_SHARE = 0.2


@dataclass(frozen=True)
class Plan:
    """What every fit of one comparison is scored with."""

    draws: int
    ci_prob: float
    seed: int


@dataclass
class Scores:
    """For each variable, an array of each row's scores, as :meth:`Forecast.score` gives them.

    Attributes
    ----------
    seen
        The same on the data that the fit has seen, where reweighting gives that for free.
    doubtful
        The units whose scores need a refit.
    """

    rows: list[Array]
    seen: list[Array] | None = None
    doubtful: np.ndarray = field(default_factory=lambda: np.zeros(0, int))


class Candidate(ABC):
    """A fit, ready to be scored.

    Attributes
    ----------
    data
        The rows to be scored, by variable.
    size
        The number of parameters; zero without a model.
    groups
        The clusters that the fit resampled whole, if any.
    """

    data: dict[str, Sample]
    has_density: bool
    size: int = 0
    groups: Any = None
    quick: bool = True

    def reweight(self, units: Units, plan: Plan) -> Scores:
        """Score each row as if its unit were left out, as far as that needs no refit."""
        blank = [np.full((len(x.values), 4), np.nan) for x in self.data.values()]
        return Scores(blank, doubtful=np.arange(units.count))

    @abstractmethod
    def refit(self, units: Units, fold: np.ndarray, plan: Plan) -> list[Array]:
        """Fit again without the units in ``fold``, and score their rows."""

    @abstractmethod
    def test(self, test: Mapping[str, Any], plan: Plan) -> tuple[dict[str, Sample], Scores]:
        """The held-out rows by variable, and their scores."""

    @abstractmethod
    def simulate(self, name: str, plan: Plan) -> Array:
        """Replicates of a variable's rows, of shape (draws, rows[, columns])."""


class ModelCandidate(Candidate):
    """Draws of a model's parameters, which forecast through the base distributions."""

    def __init__(self, fitted: Fitted, method: Method, names: Sequence[str] | None) -> None:
        self.fitted, self.method = fitted, method
        target = fitted.target
        self.predictors = {
            term.name: Predictor(target.parameters, term)
            for term in target.terms
            if term.template is not None and (names is None or term.name in names)
        }
        self.data = {name: x.data for name, x in sorted(self.predictors.items())}
        self.size = target.parameters.size
        self.has_density = all(x.has_density for x in self.predictors.values())

    @property
    def quick(self) -> bool:  # type: ignore[override]
        return self.method.quick

    def simulate(self, name: str, plan: Plan) -> Array:
        thetas = self.fitted.thinned(plan.draws)
        return self.predictors[name].simulate(thetas, slice(None), plan.seed)

    def on_terms(self, units: Units) -> Units:
        """``units``, which follow ``data``, for each of the target's terms."""
        own = dict(zip(self.data, zip(units.labels, units.amounts, strict=True), strict=True))
        pairs = [
            own.get(term.name) or (np.zeros(len(w), int), np.zeros(len(w)))
            for term, w in zip(self.fitted.target.terms, self.fitted.target.weights, strict=True)
        ]
        return Units(
            [labels for labels, _ in pairs], [amounts for _, amounts in pairs], units.count
        )

    def reweight(self, units: Units, plan: Plan) -> Scores:
        self._check_separable()
        thetas = self.fitted.thinned(plan.draws)
        scores = super().reweight(units, plan)
        if (found := self.method.reweighting(thetas, self.on_terms(units))) is None:
            return scores
        log_weights, doubtful = found
        seen = [x.copy() for x in scores.rows]
        evenness = np.ones(units.count)  # of the weights, or of the terms of the log score
        for k, name in enumerate(self.data):
            labels = units.labels[k]
            predictor = self.predictors[name]
            for block in blocks(np.flatnonzero(units.amounts[k]), len(thetas), self.data[name]):
                chosen, places = np.unique(labels[block], return_inverse=True)
                by_unit = log_weights(chosen)
                for at, forecast in _forecasts(predictor, thetas, block, plan):
                    rows = block[at]
                    weights, reliable = smoothed_weights(by_unit.take(places[at], axis=1).T.copy())
                    doubtful[labels[rows[~reliable]]] = True
                    np.fmin.at(evenness, labels[rows], effective_share(weights))
                    scores.rows[k][rows] = forecast.score(plan.ci_prob, weights)
                    seen[k][rows] = forecast.score(plan.ci_prob)
            np.fmin.at(evenness, labels, scores.rows[k][:, EVENNESS])
        farthest = np.argsort(evenness)[:_FAR_ROWS]
        if evenness.min() < _FAR_SHARE and self.method.has_density:
            doubtful[farthest[evenness[farthest] < _FAR_SHARE]] = True
        return Scores(scores.rows, seen, np.flatnonzero(doubtful))

    def refit(self, units: Units, fold: np.ndarray, plan: Plan) -> list[Array]:
        rng = np.random.default_rng([plan.seed, int(fold[0])])
        remaining = self.on_terms(units).remaining(self.fitted.target.weights, fold)
        refit = self.method.refit(remaining, plan.draws, rng)
        return [
            _score_refit(self.predictors[name], refit, units.rows(k, fold), plan, rng)
            for k, name in enumerate(self.data)
        ]

    def test(self, test: Mapping[str, Any], plan: Plan) -> tuple[dict[str, Sample], Scores]:
        held_out = [x for name in self.data if (x := self.predictors[name].on_test_data(test))]
        if not held_out:
            raise ValueError(f"`test` holds no values of an observed variable: {list(self.data)}.")
        refit, rng = Refit.of(self.fitted.thinned(plan.draws)), np.random.default_rng(plan.seed)
        rows = [_score_refit(x, refit, np.arange(len(x.data.values)), plan, rng) for x in held_out]
        return {x.name: x.data for x in held_out}, Scores(rows)

    def _check_separable(self) -> None:
        for name, predictor in self.predictors.items():
            if not predictor.term.independent:
                raise ValueError(
                    f"The rows of {name!r} depend on each other, so none can be left out alone. "
                    "Pass held-out data as `test`."
                )
            if predictor.term.settings is None and not predictor.has_density:
                raise ValueError(
                    f"{name!r} is a simulator with no loss, so rows cannot be left out. Pass "
                    "held-out data as `test`."
                )


def blocks(rows: np.ndarray, draws: int, data: Sample) -> list[np.ndarray]:
    """Split ``rows`` so that the draws of each part fit in memory."""
    cells = len(rows) * draws * data.values[0].size
    return np.array_split(rows, int(np.ceil(cells / _CELLS_IN_MEMORY))) if len(rows) else []


def _forecasts(
    predictor: Predictor, thetas: Array, rows: np.ndarray, plan: Plan
) -> Iterator[tuple[slice, Forecast]]:
    """The forecasts of a few of ``rows`` at a time, with their positions."""
    unbroken = rows[-1] - rows[0] == len(rows) - 1
    which = slice(rows[0], rows[-1] + 1) if unbroken else rows  # a slice needs no copy
    simulated = predictor.simulate(thetas, which, plan.seed)
    densities = predictor.log_densities(thetas, which) if predictor.has_density else None
    step = max(8, _CELLS_IN_CACHE // simulated[:, 0].size)
    for start in range(0, len(rows), step):
        at = slice(start, start + step)
        logs = None if densities is None else densities[:, at]
        yield at, Forecast.of(simulated[:, at], predictor.data.values[rows[at]], logs)


def _score_refit(
    predictor: Predictor, refit: Refit, rows: np.ndarray, plan: Plan, rng: np.random.Generator
) -> Array:
    kept = refit.sample.weights > 1e-12
    thetas, shares = refit.sample.points[kept], refit.sample.weights[kept]
    parts = [
        forecast.score(plan.ci_prob, shares)
        for block in blocks(rows, len(thetas), predictor.data)
        for _, forecast in _forecasts(predictor, thetas, block, plan)
    ]
    table = np.concatenate([np.zeros((0, 4)), *parts])
    for i in np.argsort(table[:, EVENNESS])[: _FAR_ROWS if refit.log_density else 0]:
        uneven = table[i, EVENNESS] < _FAR_SHARE
        if uneven and (far := _far_density(predictor, refit, rows[i], rng)) is not None:
            table[i, ELPD] = far
    return table


def _far_density(
    predictor: Predictor, refit: Refit, row: int, rng: np.random.Generator
) -> float | None:
    """The log score of a row so far out that its density comes from the posterior's tail."""
    sample, log_density = refit.sample, refit.log_density
    assert log_density is not None
    joint = adapt(
        lambda thetas: log_density(thetas) + predictor.log_densities(thetas, [row])[:, 0],
        Proposal.matching(sample.points, sample.weights),
        len(sample.points) // 4,
        rng,
    )
    return None if joint is None else joint.log_integral - sample.log_integral
