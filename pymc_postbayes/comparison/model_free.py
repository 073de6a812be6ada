"""A martingale posterior without a model, which forecasts by its own predictive."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from pymc_postbayes._data import Array, Sample, as_values
from pymc_postbayes.comparison.candidate import Candidate, Plan, Scores, blocks
from pymc_postbayes.comparison.omission import Units
from pymc_postbayes.comparison.refits import quiet
from pymc_postbayes.comparison.scores import ELPD, Forecast
from pymc_postbayes.predictives.bootstrap import BayesianBootstrap
from pymc_postbayes.predictives.stepwise import fit_predictive


class FreeCandidate(Candidate):
    """The fitted predictive, which is the mean of its martingale posterior.

    ``options`` are those of the call to ``sample_martingale``.
    """

    def __init__(self, options: Mapping[str, Any]) -> None:
        self.predictive, self.groups = options["predictive"], options.get("groups")
        self.rows = Sample.of("observed", options["observed"], options.get("weights"))
        self.covariates, self.importance = options.get("covariates"), options.get("importance")
        self.data = {"observed": self.rows}
        if isinstance(self.predictive, BayesianBootstrap):  # whose rows ignore their covariates
            self.covariates = None

    @cached_property
    def has_density(self) -> bool:  # type: ignore[override]
        atoms = isinstance(self.predictive, BayesianBootstrap)
        return not atoms and hasattr(self._whole, "logpdf")

    @cached_property
    def _whole(self) -> Any:
        return self._fit(self.rows.weights)

    def refit(self, units: Units, fold: np.ndarray, plan: Plan) -> list[Array]:
        [weights], rows = units.remaining([self.rows.weights], fold), units.rows(0, fold)
        covariates = None if self.covariates is None else self.covariates[rows]
        return [self._score(self._fit(weights), self.rows.values[rows], covariates, plan)]

    def test(self, test: Mapping[str, Any], plan: Plan) -> tuple[dict[str, Sample], Scores]:
        given = test.get("observed", next(iter(test.values())) if len(test) == 1 else None)
        if given is None or (self.covariates is not None and "covariates" not in test):
            raise ValueError(
                'A fit without a model reads its test data from test["observed"] and, if it has '
                'covariates, test["covariates"]. Add them.'
            )
        held_out, covariates = Sample.of('test["observed"]', given), None
        if self.covariates is not None:
            covariates = as_values('test["covariates"]', test["covariates"])
        if held_out.values.shape[1:] != self.rows.values.shape[1:] or (
            covariates is not None and len(covariates) != len(held_out.values)
        ):
            raise ValueError("`test` must have the data's columns, and covariates for each row.")
        scores = self._score(self._whole, held_out.values, covariates, plan)
        return {"observed": held_out}, Scores([scores])

    def simulate(self, name: str, plan: Plan) -> Array:
        return self._draw(self._whole, len(self.rows.values), self.covariates, plan)

    def _fit(self, weights: Array) -> Any:
        kept = weights > 0
        if self.importance is not None:
            weights = weights * self.importance
        covariates = None if self.covariates is None else self.covariates[kept]
        rows = Sample(self.rows.values[kept], weights[kept])
        with quiet():
            return fit_predictive(self.predictive, rows, covariates)

    def _draw(self, fitted: Any, rows: int, covariates: Array | None, plan: Plan) -> Array:
        """Of shape (draws, rows[, columns])."""
        if covariates is not None:
            return fitted.sample(plan.draws, covariates, random_seed=plan.seed)
        # Rows share one law, and each gets a stretch of one long sample of it.
        pool = np.asarray(fitted.sample(8 * plan.draws, random_seed=plan.seed), dtype=float)
        starts = np.random.default_rng(plan.seed).integers(len(pool), size=rows)
        return pool[(np.arange(plan.draws)[:, None] + starts) % len(pool)]

    def _score(self, fitted: Any, values: Array, covariates: Array | None, plan: Plan) -> Array:
        scores = np.empty((len(values), 4))
        for rows in blocks(np.arange(len(values)), plan.draws, self.rows):
            given = None if covariates is None else covariates[rows]
            simulated = self._draw(fitted, len(rows), given, plan)
            scores[rows] = Forecast.of(simulated, values[rows]).score(plan.ci_prob)
            if self.has_density:
                scores[rows, ELPD] = fitted.logpdf(values[rows], given)
        return scores
