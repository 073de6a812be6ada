"""Reading a model's terms: its observed variables and loss potentials."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
from pymc.variational.minibatch_rv import MinibatchRandomVariable
from pytensor.tensor import TensorVariable

from pymc_postbayes._data import as_values
from pymc_postbayes._host import observed_rvs
from pymc_postbayes._model import Parameters, evaluate
from pymc_postbayes._ops import LossMarker
from pymc_postbayes._optimize import Minimum
from pymc_postbayes.generalized import variable
from pymc_postbayes.generalized.settings import Settings
from pymc_postbayes.generalized.simulation.laws import is_simulator
from pymc_postbayes.generalized.template import Template, substitute
from pymc_postbayes.generalized.term import Term
from pymc_postbayes.generalized.tuning import tune
from pymc_postbayes.losses.base import Loss
from pymc_postbayes.losses.log import LogLoss


def read_terms(
    model: pm.Model, loss: Loss | Mapping[str, Loss] | None = None, weights: Any = None
) -> list[Term]:
    """One term for each observed variable and ``LossPotential``, as it was tuned.

    An ordinary observed variable has the log loss at rate one. ``loss``, one or a dict by name,
    replaces the observed variables' own; it is tuned here, with an automatic rate and no shift.
    ``weights``, likewise, replace their frequencies.
    """
    return read_with_modes(model, loss, weights)[0]


def read_with_modes(
    model: pm.Model, loss: Any, weights: Any
) -> tuple[list[Term], Sequence[Minimum]]:
    """As :func:`read_terms`, with the losses' modes if tuning has found them."""
    variables = data_variables(model)
    terms = [read_term(model, x) for x in variables]
    given = by_name(weights, [term.name for term in terms], "weights")
    terms = [
        term.rebuilt(frequencies=as_values(f"weights of {term.name}", given[term.name]))
        if term.name in given
        else term
        for term in terms
    ]
    losses = by_name(loss, [rv.name for rv in model.observed_RVs], "loss")
    for x in variables:
        if is_generalized(x) and x.name not in losses:
            x.owner.op.record.check_fresh(variable.inputs_of(x), model.rvs_to_values.get(x))
    if not losses:
        return terms, ()
    fresh = [
        with_settings(term, Settings(new, 1.0 if isinstance(new, LogLoss) else "auto"))
        if (new := losses.get(term.name))
        else with_settings(term, term.settings)
        for term in terms
    ]
    tuning = tune(Parameters(model), fresh)
    return [
        f.term.rebuilt(rate=c.rate) if term.name in losses else term
        for term, f, c in zip(terms, tuning.functions, tuning.calibrations, strict=True)
    ], tuning.modes


def untuned_terms(model: pm.Model) -> list[Term]:
    """The terms as the user declared them, less any ordinary one that has no density to follow."""
    terms = [
        read_term(model, x)
        for x in data_variables(model)
        if is_generalized(x) or not is_simulator(x)
    ]
    return [with_settings(term, term.settings) for term in terms]


def data_variables(model: pm.Model) -> list[TensorVariable]:
    """The observed variables, then the loss potentials."""
    return [*observed_rvs(model), *filter(is_generalized, model.potentials)]


def is_generalized(x: TensorVariable) -> bool:
    """Whether ``x`` is a ``Generalized`` variable or a ``LossPotential``."""
    return bool(x.owner) and isinstance(x.owner.op, LossMarker)


def read_term(model: pm.Model, x: TensorVariable) -> Term:
    """The term of one of :func:`data_variables`, whether or not its tuning is still good."""
    observed = model.rvs_to_values.get(x)
    if is_generalized(x):
        return variable.read(x, observed)
    refuse_partial_data(model, x)
    template, inputs = Template.cut(x, model.basic_RVs)
    return Term(x.name, None, LogLoss(), template, inputs, as_values(x.name, evaluate(observed)))


def with_settings(term: Term, settings: Settings | None) -> Term:
    """``term`` before any tuning, under ``settings``."""
    if settings is None:
        return term
    settings.check(term.name)
    rate = 1.0 if settings.auto else float(settings.learning_rate)
    return term.rebuilt(
        settings=settings, loss=settings.loss, nodes=None, rate=rate, shift={}, ignored=None
    )


def by_name(option: Any, names: list[str], argument: str) -> dict[str, Any]:
    """Spread one value, or check a dict of them, over the observed variables ``names``."""
    if not isinstance(option, Mapping):
        return {} if option is None else dict.fromkeys(names, option)
    if unknown := [name for name in option if name not in names]:
        raise ValueError(f"{argument} names {unknown}, but the observed variables are {names}.")
    return dict(option)


def refuse_partial_data(model: pm.Model, rv: TensorVariable) -> None:
    """Refuse minibatches, and data with gaps that PyMC has set out to impute."""
    if isinstance(rv.owner.op, MinibatchRandomVariable):
        raise ValueError(f"{rv.name!r} is observed in minibatches. Pass all its data instead.")
    name = rv.name.removesuffix("_observed")
    if name != rv.name and (missing := model.named_vars.get(f"{name}_unobserved")) is not None:
        seen, unseen = (np.shape(x) for x in evaluate([rv, missing]))
        marks = {rv: np.zeros(seen, rv.dtype), missing: np.ones(unseen, rv.dtype)}
        marks = {x: x.type.make_constant(mark) for x, mark in marks.items()}
        as_values(name, np.where(evaluate(substitute([model[name]], marks)[0]), np.nan, 0))
