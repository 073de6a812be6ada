"""Checking the arguments of ``sample_martingale`` that say what is to be resampled."""

from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from pymc_postbayes._data import Array, Sample, as_values, as_weights
from pymc_postbayes._evaluate import evaluate
from pymc_postbayes._host import observed_rvs
from pymc_postbayes.predictives.base import Request

_PATH_STEPS = 24


def find_model(predictive: Any, model: Any, observed: Any) -> pm.Model | None:
    """The model that is meant, holding ``observed`` if both are; None for plain data."""
    parametric = getattr(predictive, "needs_model", False)
    if model is not None and not isinstance(model, pm.Model):
        raise TypeError(f"`model` must be a pm.Model; got {type(model).__name__}.")
    if observed is not None and not parametric:
        if model is not None:
            raise ValueError(
                "Pass either `model`, which holds its own data, or `observed`, but not both."
            )
        return None
    model = pm.Model.get_context(error_if_none=False) if model is None else model
    if model is None and parametric:
        raise ValueError(
            f"{type(predictive).__name__} draws from a model. Pass `model`, or call this inside "
            "`with model:`. For plain data, use BayesianBootstrap or Copula."
        )
    if model is None:
        raise ValueError(
            "There is nothing to resample. Pass `model`, call this inside `with model:`, or pass "
            "`observed` with `statistics`."
        )
    return model if observed is None else _observing(model, as_values("observed", observed))


def _observing(model: pm.Model, values: Array) -> pm.Model:
    own = [evaluate(model.rvs_to_values[rv]) for rv in observed_rvs(model)]
    if len(own) != 1 or own[0].shape != values.shape or not np.allclose(own[0], values, 1e-6, 0):
        raise ValueError(
            "`observed` must be the data of the model's one observed variable. Leave it out, or "
            "put the new data into the model first, as with pm.set_data."
        )
    return model


def as_groups(groups: Any) -> np.ndarray | None:
    """Labels of any kind as codes from zero, in the order of their first rows."""
    if groups is None:
        return None
    if np.ndim(groups) != 1:
        raise ValueError(f"`groups` must be one label for each row; got {np.ndim(groups)} axes.")
    codes = pd.factorize(pd.Series(groups))[0]
    if (codes < 0).any():
        raise ValueError(f"`groups` has no label at position {codes.argmin()}. Give each row one.")
    return codes


def make_request(
    data: Sample,
    *,
    covariates: Any = None,
    importance: Any = None,
    groups: np.ndarray | None = None,
    population: Any = None,
    paths: bool = False,
    **more: Any,
) -> Request:
    """Check what goes with the rows of ``data``; ``more`` are further fields of the request."""
    rows, counted = len(data.values), data.weights > 0
    if covariates is not None:
        covariates = as_values("covariates", covariates)
        if len(covariates) != rows:
            raise ValueError(f"`covariates` has {len(covariates)} rows, but the data have {rows}.")
    if importance is not None:
        importance = as_weights("the data", importance, rows, argument="importance")
        counted = counted & (importance > 0)
        if not counted.any():
            raise ValueError("No row has both positive `weights` and positive `importance`.")
    if groups is not None:
        if len(groups) != rows:
            raise ValueError(f"`groups` has {len(groups)} labels, but the data have {rows} rows.")
        if len(np.unique(groups[counted])) < 2:
            raise ValueError(
                "`groups` names one cluster, which shows nothing of how clusters vary. Pass the "
                "labels of at least two, or leave it out."
            )
    steps = _steps(data.size, _imputed(data.size, population), paths)
    return Request(data, steps, covariates, importance, groups, **more)


def _imputed(size: float, population: Any) -> float:
    if population is None or (isinstance(population, Real) and population == np.inf):
        return np.inf
    number = isinstance(population, Real) and not isinstance(population, bool)
    if not number or population % 1 or not size - 1e-6 <= population < 2**53:
        raise ValueError(
            f"`population` must be a whole number that counts the {size:.10g} observations too, "
            f"or None for an infinite one; got {population!r}."
        )
    if abs(size - round(size)) > 1e-6:
        raise ValueError(
            f"`weights` sum to {size:.10g}, which is no number of members of a `population`. "
            "Pass whole frequencies, or survey weights as `importance`."
        )
    return float(population - round(size))


def _steps(size: float, imputed: float, paths: bool) -> tuple[float, ...]:
    """Steps over which the population grows by equal factors, to where little variance is left."""
    if not paths:
        return (imputed,)
    end = min(imputed, max(20 * size, 1000))
    steps = np.round(np.geomspace(size, size + end, _PATH_STEPS + 1) - size)
    return tuple(np.unique([0, *steps[:-1], round(end), imputed]).tolist())
