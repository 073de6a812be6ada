"""Turning results, perhaps read from disk, into candidates that can be scored."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from pymc_postbayes._data import Sample
from pymc_postbayes.comparison.candidate import Candidate, ModelCandidate
from pymc_postbayes.comparison.draws import named_results
from pymc_postbayes.comparison.model_free import FreeCandidate
from pymc_postbayes.comparison.omission import Units
from pymc_postbayes.comparison.refits import MarkovChain, Martingale, Method, Variational
from pymc_postbayes.generalized.fitted import read_fitted
from pymc_postbayes.generalized.target import Target
from pymc_postbayes.generalized.terms import by_name, data_variables
from pymc_postbayes.martingale.parametric.posterior import PosteriorPredictive
from pymc_postbayes.martingale.record import recorded_options


def method_of(result: Any) -> str:
    """``"martingale"``, ``"variational"`` or, for the draws of any other sampler, ``"chains"``."""
    method = result.posterior.attrs.get("method")
    return method if method in ("martingale", "variational") else "chains"


def model_of(name: str, fits: Any, model: Any) -> pm.Model:
    """The model of one fit: the one given, the one remembered, or the enclosing one."""
    found = model.get(name) if isinstance(model, Mapping) else model
    if found is None:
        found = getattr(fits, "models", {}).get(name)
    if found is None:
        found = pm.Model.get_context(error_if_none=False)
    if not isinstance(found, pm.Model):
        raise ValueError(
            f"The model of {name!r} is not known. Pass it as `model`, or a dict of models by fit."
        )
    return found.root


def read_candidates(
    fits: Any, model: Any, var_names: str | Sequence[str] | None, *, predicting: bool = True
) -> dict[str, Candidate]:
    """One candidate for each fit. Fits of different data are refused."""
    names = [var_names] if isinstance(var_names, str) else var_names
    candidates = {
        name: _candidate(name, result, fits, model, names)
        for name, result in named_results(fits).items()
    }
    if predicting and (mute := [name for name, c in candidates.items() if not c.data]):
        raise ValueError(
            f"{mute[0]!r} has no observed variable, so it predicts nothing. A LossPotential has "
            "no distribution: write it as pb.Generalized, or leave the fit out."
        )
    check_same_data({n: c.data for n, c in candidates.items()}, "was fitted to different data from")
    return candidates


def _candidate(
    name: str, result: Any, fits: Any, model: Any, names: Sequence[str] | None
) -> Candidate:
    kind = method_of(result)
    options = recorded_options(result) if kind == "martingale" else {}
    if options.get("observed") is not None:
        return FreeCandidate(options)
    model = model_of(name, fits, model)
    observed = [x.name for x in data_variables(model)]
    if unknown := [var for var in names or () if var not in observed]:
        raise ValueError(f"`var_names` has {unknown}, but {name!r} observes {observed}.")
    fitted = read_fitted(name, result, model, options.get("loss"))
    method: Method
    if kind == "chains":
        method = MarkovChain(fitted)
    elif kind == "variational":
        method = Variational(fitted, result.posterior.attrs["divergence"])
    else:
        # Resampling minimises the loss itself, under the frequencies that it was given.
        terms = fitted.target.terms
        weights = by_name(options.get("weights"), [term.name for term in terms], "weights")
        terms = [x.rebuilt(shift={}, frequencies=weights.get(x.name, x.frequencies)) for x in terms]
        fitted = replace(fitted, target=Target(fitted.target.parameters, terms))
        simulates = isinstance(options["predictive"], PosteriorPredictive)
        own_limit = all(options.get(key) is None for key in ("loss", "population"))
        if simulates and own_limit and not any(term.settings for term in terms):
            method = MarkovChain(fitted)  # by Doob's theorem
        else:
            method = Martingale(fitted, options, bool(options.get("prior")), quick=not simulates)
    candidate = ModelCandidate(fitted, method, names)
    candidate.groups = options.get("groups")
    return candidate


def check_same_data(data: Mapping[str, Mapping[str, Sample]], verb: str) -> None:
    """Refuse fits whose rows, or their frequencies, differ."""
    (first, own), *others = data.items()
    for name, other in others:
        same = len(own) == len(other) and all(
            a.values.shape == b.values.shape
            and np.allclose(a.values, b.values, rtol=1e-6, atol=0)
            and np.allclose(a.weights, b.weights, rtol=1e-6, atol=0)
            for a, b in zip(own.values(), other.values(), strict=True)
        )
        if not same:
            raise ValueError(
                f"{name!r} {verb} {first!r}, so their scores cannot be compared. Give every fit "
                "the same rows, in the same order and with the same weights, or choose the "
                "variables that they share with `var_names`."
            )


def shared_units(candidates: Mapping[str, Candidate], groups: Any) -> Units:
    """What every fit leaves out at a time: one copy of a row, or a whole group."""
    data = list(next(iter(candidates.values())).data.values())
    lengths = [len(x.values) for x in data]
    given = [c.groups for c in candidates.values() if c.groups is not None]
    codes = [_codes(x, lengths) for x in (given if groups is None else [groups])]
    if not codes:
        if sum(x.size for x in data) < 2:
            raise ValueError("One row cannot be left out. Pass held-out data as `test`.")
        labels = np.split(np.arange(sum(lengths)), np.cumsum(lengths)[:-1])
        return Units(labels, [np.minimum(x.weights, 1) for x in data], sum(lengths))
    if not all(np.array_equal(codes[0], other) for other in codes):
        raise ValueError(
            "The fits resampled different groups. Pass those to leave out as `groups`."
        )
    return Units([codes[0]] * len(data), [x.weights for x in data], int(codes[0].max()) + 1)


def _codes(groups: Any, lengths: Sequence[int]) -> np.ndarray:
    labels = np.asarray(groups, dtype=object)
    if any(labels.shape != (length,) for length in lengths):
        raise ValueError(
            f"`groups` has the shape {labels.shape}, but the observed variables have {lengths} "
            "rows. Pass one label for each row, or choose variables with `var_names`."
        )
    codes = pd.factorize(labels)[0]
    if codes.min() < 0:
        raise ValueError(f"`groups` has no label at position {codes.argmin()}. Give each row one.")
    if codes.max() == 0:
        raise ValueError("`groups` has one label, so nothing is left to fit. Pass two or more.")
    return codes
