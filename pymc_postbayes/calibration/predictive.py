"""Scaling the rates to maximise the leave-one-out log score."""

from dataclasses import replace

import numpy as np
import pymc as pm

from pymc_postbayes._data import Array, Sample
from pymc_postbayes._model import Parameters
from pymc_postbayes.comparison.candidate import ModelCandidate, Plan
from pymc_postbayes.comparison.ranking import draws_for
from pymc_postbayes.comparison.reading import shared_units
from pymc_postbayes.comparison.refits import MarkovChain, run_chains
from pymc_postbayes.comparison.scores import ELPD
from pymc_postbayes.comparison.sensitivity import across_rates
from pymc_postbayes.generalized.fitted import Fitted
from pymc_postbayes.generalized.importance import Proposal, adapt
from pymc_postbayes.generalized.settings import Calibration
from pymc_postbayes.generalized.simulation.laws import has_density
from pymc_postbayes.generalized.target import Target
from pymc_postbayes.generalized.terms import read_terms
from pymc_postbayes.generalized.tuning import Tuning

_DRAWS = 2048
_MOST_DOUBLINGS, _MOST_HALVINGS = 3, 14
_TIE = 1.0  # in nats: about the Monte Carlo error of a score
_GROSS = 10.0  # nats below the median row, past which a row is an outlier


def by_prediction(tuning: Tuning, trial: pm.Model, rng: np.random.Generator) -> list[Calibration]:
    """The tuning's calibrations, all scaled by one factor. ``trial`` is a model under them."""
    target = Target(Parameters(trial), read_terms(trial))
    for term in target.terms:
        if term.template is None or not has_density(term.template.dist) or not term.loss.normalized:  # type: ignore[union-attr]
            raise ValueError(
                f'"predictive" needs the density of {term.name!r}, which has none. Use "sandwich" '
                'or "coverage".'
            )
    fitted = Fitted(target, _first_draws(target, tuning, rng), 1, None)
    weights = np.concatenate([x.data.weights for x in sorted(target.terms, key=lambda x: x.name)])
    first = _left_out(fitted, 1.0)[0]
    if all(term.loss.bounded for term in target.terms):  # type: ignore[union-attr]
        # A robust fit gives outliers no weight, and their log score would decide the rate.
        weights = weights * (first > Sample(first, weights).quantile(0.5) - _GROSS)
    counted = weights > 0
    weights, rows = weights[counted], {1.0: first[counted]}
    scores = {1.0: weights @ rows[1.0]}
    for step, most in ((0.5, _MOST_HALVINGS), (2.0, _MOST_DOUBLINGS)):
        here, factor = fitted, 1.0
        for _ in range(most):
            [(points, shares)] = across_rates(_at(here, factor), [step], rng)
            here, factor = replace(here, thetas=_resampled(points, shares, rng)), factor * step
            found, doubtful = _left_out(here, factor)
            if doubtful > 0.05:  # unreliable weights flatter a rate
                break
            rows[factor] = found[counted]
            scores[factor] = weights @ rows[factor]
            if scores[factor] < max(scores.values()) - 3:
                break
    # The rate nearest the sandwich's whose score is within one standard error of the best.
    best = max(scores, key=scores.__getitem__)
    errors = {
        x: np.sqrt(weights.sum() * np.cov(rows[x] - rows[best], aweights=weights)) for x in rows
    }
    near = [x for x in scores if scores[best] - scores[x] <= max(errors[x], _TIE)]
    factor = min(near, key=lambda x: abs(np.log(x)))
    reason = (
        f"the leave-one-out log score is {scores[factor]:.1f} under {factor:.3g} times the "
        f"sandwich rate, against {scores[1.0]:.1f} under that rate"
    )
    return [
        replace(x, rate=x.rate * factor, method="predictive", reason=reason)
        if f.term.settings
        else x
        for f, x in zip(tuning.functions, tuning.calibrations, strict=True)
    ]


def _first_draws(target: Target, tuning: Tuning, rng: np.random.Generator) -> Array:
    if tuning.scale.all():
        found = adapt(
            target.log_density, Proposal(tuning.start, np.diag(tuning.scale)), _DRAWS, rng
        )
        if found is not None:
            return _resampled(found.points, found.weights, rng)
    return run_chains(target.parameters.model, target, _DRAWS, rng)


def _resampled(points: Array, shares: Array, rng: np.random.Generator) -> Array:
    levels = (np.arange(_DRAWS) + rng.random()) / _DRAWS
    return rng.permutation(points[np.searchsorted(np.cumsum(shares)[:-1], levels)])


def _at(fitted: Fitted, factor: float) -> Fitted:
    target = fitted.target
    declared = [term.settings is not None for term in target.terms]
    return replace(
        fitted, target=target.changed(rates=target.rates * np.where(declared, factor, 1))
    )


def _left_out(fitted: Fitted, factor: float) -> tuple[Array, float]:
    """Each row's log score when it is left out, and the share of rows where that is in doubt."""
    fitted = _at(fitted, factor)
    candidate = ModelCandidate(fitted, MarkovChain(fitted), None)
    units = shared_units({"": candidate}, None)
    found = candidate.reweight(units, Plan(draws_for(units.count), 0.9, 0))
    return np.concatenate(found.rows)[:, ELPD], max(len(found.doubtful) - 5, 0) / units.count
