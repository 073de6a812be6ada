"""``calibrate``: tune a model's losses again, in place."""

from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from pymc_postbayes._model import Parameters
from pymc_postbayes._parallel import check_workers, spawn_seeds
from pymc_postbayes.calibration.coverage import by_coverage
from pymc_postbayes.calibration.predictive import by_prediction
from pymc_postbayes.generalized.install import install
from pymc_postbayes.generalized.rewrite import copy_model
from pymc_postbayes.generalized.terms import untuned_terms, with_settings
from pymc_postbayes.generalized.tuning import Tuning, needs_tuning, tune

METHODS = ("sandwich", "magnitude", "coverage", "predictive")


def calibrate(
    model: pm.Model | None = None,
    *,
    method: str = "sandwich",
    cores: int | None = None,
    executor: Executor | None = None,
    random_seed: Any = 0,
) -> pd.DataFrame:
    """Tune a model's bandwidths and learning rates again, as after ``pm.set_data``.

    The model is changed in place, and only if all of the tuning succeeds.

    Parameters
    ----------
    model
        A model with ``Generalized`` variables or a ``LossPotential``; by default the enclosing one.
    method
        - ``"sandwich"``, which ``"auto"`` runs, gives the posterior the sampling covariance of the
          loss's minimiser. It keeps a rate that was given as a number; the others replace it.
        - ``"magnitude"`` chooses the rate alone, so the widths are right only on average.
        - ``"coverage"`` then scales the sandwich rate until 90% intervals cover on 90% of
          bootstrap samples (Syring and Martin 2019).
        - ``"predictive"`` scales it until the leave-one-out log score is within a standard
          error of its maximum.
    cores, executor
        Where the bootstrap of ``"coverage"`` runs. They do not change the result.
    random_seed
        Seeds ``"coverage"`` and ``"predictive"``.

    Returns
    -------
    pandas.DataFrame
        A row for each variable: its ``learning_rate`` and ``bandwidth``, the ``route`` to its loss
        with its ``simulations``, and the ``method`` that chose the rate, with the ``reason``.

    Examples
    --------
    >>> pm.set_data({"y_obs": new}, model=robust)  # doctest: +SKIP
    >>> pb.calibrate(robust)  # doctest: +SKIP
    """
    if method not in METHODS:
        raise ValueError(f"`method` is {method!r}. Pass one of {list(METHODS)}.")
    check_workers(cores, executor)
    model, [seed] = pm.modelcontext(model).root, spawn_seeds(random_seed, 1)
    parameters, tuning = _tuned(model, method)
    if method == "coverage":
        tuning.calibrations = by_coverage(tuning, seed, cores=cores, executor=executor)
    elif method == "predictive":
        trial = copy_model(model)
        install(*_tuned(trial, method))
        tuning.calibrations = by_prediction(tuning, trial, np.random.default_rng(seed))
    table = _table(tuning)
    install(parameters, tuning)
    return table


def _tuned(model: pm.Model, method: str) -> tuple[Parameters, Tuning]:
    terms = untuned_terms(model)
    if not any(term.settings for term in terms):
        raise ValueError(
            "The model has no loss to tune. Pass what pb.generalize(model) returns, or declare a "
            "pb.Generalized or pb.LossPotential."
        )
    changes = {"method": method} | ({} if method == "sandwich" else {"learning_rate": "auto"})
    terms = [with_settings(x, x.settings and replace(x.settings, **changes)) for x in terms]  # type: ignore[arg-type]
    parameters = Parameters(model)
    return parameters, tune(parameters, terms)


def _table(tuning: Tuning) -> pd.DataFrame:
    rows = {}
    for function, calibration in zip(tuning.functions, tuning.calibrations, strict=True):
        if (term := function.term).settings is not None:
            route = term.route if needs_tuning(term) else "closed form"
            rows[term.name] = {
                "learning_rate": calibration.rate,
                "bandwidth": getattr(term.loss, "bandwidth", np.nan),
                "route": route,
                "simulations": term.law.nodes if term.law and route != "closed form" else np.nan,
                "method": calibration.method,
                "reason": calibration.reason,
            }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("variable")
