"""How hard each observation pulls on a fit."""

from dataclasses import dataclass

import numpy as np

from pymc_postbayes._data import Array, Sample
from pymc_postbayes.comparison.candidate import ModelCandidate
from pymc_postbayes.comparison.omission import Units, by_shift
from pymc_postbayes.comparison.refits import Martingale, Variational

_CELLS = 1e7  # draws times rows


@dataclass(frozen=True)
class Influence:
    """For each row of one variable; NaN where the row has no weight.

    Attributes
    ----------
    shift
        How far the posterior moves without the row, in its own sds, to first order.
    weight
        The row's pull through the loss over its pull through the likelihood, relative to the
        median row: one throughout for Bayes, and near zero for a row that is discounted. None
        where there is no likelihood.
    """

    shift: Array
    weight: Array | None


def influence(candidate: ModelCandidate, name: str) -> Influence:
    """The influence of the rows of one observed variable or ``LossPotential``."""
    target, predictor = candidate.fitted.target, candidate.predictors.get(name)
    k = [term.name for term in target.terms].index(name)
    weights, count = target.weights[k], len(target.weights[k])
    thetas = candidate.fitted.thinned(int(np.clip(_CELLS / count, 50, 2000)))
    with np.errstate(all="ignore"):
        pull = np.concatenate([rows for _, rows in target.rows(k, thetas)]).std(axis=0)
        shift, weight = target.rates[k] * pull, None
        if isinstance(candidate.method, Martingale | Variational):
            labels = [np.arange(len(w)) * (j == k) for j, w in enumerate(target.weights)]
            amounts = [(w > 0) * float(j == k) for j, w in enumerate(target.weights)]
            units = Units(labels, amounts, count)
            if tilt := by_shift(candidate.fitted, thetas, units, prior=candidate.method.prior):
                shift = tilt[0](np.arange(count)).std(axis=0)
        if predictor and predictor.has_density:
            ratio = pull / predictor.log_densities(thetas, slice(None)).std(axis=0)
            known = np.isfinite(ratio) & (weights > 0)
            if known.any():
                typical = Sample(ratio[known], weights[known]).quantile(0.5)
                weight = np.where(known, ratio / typical, np.nan)
    return Influence(np.where(weights > 0, shift, np.nan), weight)
