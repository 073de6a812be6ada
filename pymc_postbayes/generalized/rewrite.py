"""Copies of a model with losses in place of likelihoods."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
from pymc.model.fgraph import ModelVar, fgraph_from_model, model_from_fgraph
from pytensor.graph.basic import Variable

from pymc_postbayes._data import as_values
from pymc_postbayes._describe import revive
from pymc_postbayes._host import observed_rvs
from pymc_postbayes._model import Parameters
from pymc_postbayes.generalized import variable
from pymc_postbayes.generalized.distribution import declare, make_settings
from pymc_postbayes.generalized.install import install, rewire
from pymc_postbayes.generalized.settings import Settings
from pymc_postbayes.generalized.terms import (
    by_name,
    data_variables,
    is_generalized,
    read_term,
    refuse_partial_data,
    untuned_terms,
)
from pymc_postbayes.generalized.tuning import tune
from pymc_postbayes.losses.base import Loss
from pymc_postbayes.losses.log import LogLoss
from pymc_postbayes.losses.mmd import DEFAULT_LOSS


def generalize(
    model: pm.Model | None = None,
    loss: Loss | Mapping[str, Loss] | None = None,
    *,
    var_names: str | Sequence[str] | None = None,
    learning_rate: float | str | Mapping[str, float | str] = "auto",
    weights: Any = None,
    simulations: int | Mapping[str, int] | None = None,
    target: str | Mapping[str, str] = "ideal",
    random_seed: Any = None,
) -> pm.Model:
    """Return a copy of ``model`` whose observed variables are :func:`Generalized`.

    Parameters
    ----------
    model
        By default, the enclosing one. It is left as it is.
    loss
        One loss, or a dict of them by variable. The default is ``pb.MMD(outliers=0.25)``.
    var_names
        The observed variables to change. By default, those that a dict of losses names, or all.
    learning_rate, weights, simulations, target
        As in :func:`Generalized`, each one value or a dict by variable.
    random_seed
        Seeds the fixed noise of simulators.

    Examples
    --------
    >>> result = pm.sample(model=pb.generalize(model))  # doctest: +SKIP
    """
    model = pm.modelcontext(model).root
    observed = [rv.name for rv in model.observed_RVs]
    if not data_variables(model):
        raise ValueError(
            "The model has no observed variable to generalise. If its likelihood is a "
            "pm.Potential, declare the rows' losses with pb.LossPotential instead."
        )
    losses, rates, weights, counts, targets = (
        by_name(value, observed, argument)
        for argument, value in {
            "loss": loss,
            "learning_rate": learning_rate,
            "weights": weights,
            "simulations": simulations,
            "target": target,
        }.items()
    )
    if var_names is None:
        # Without a loss to put in its place, a variable that has one keeps it.
        var_names = list(losses) or [name for name in observed if not is_generalized(model[name])]
    names = [var_names] if isinstance(var_names, str) else var_names
    settings = {
        name: make_settings(
            name,
            losses.get(name, DEFAULT_LOSS),
            rates.get(name, "auto"),
            counts.get(name),
            targets.get(name, "ideal"),
            random_seed,
        )
        for name in by_name(dict.fromkeys(names), observed, "var_names")
    }
    return _tuned(copy_model(model, settings, weights))


def restore(model: pm.Model, constant_data: Mapping[str, Any]) -> pm.Model:
    """The generalised model behind a result, from the user's own and the result's constants."""
    settings, weights = {}, {}
    for rv in model.observed_RVs:
        if (stored := choices(constant_data, rv.name)) and not is_generalized(rv):
            fields = stored["settings"]
            settings[rv.name] = Settings(**fields | {"loss": revive(fields["loss"])})
            weights[rv.name] = constant_data.get(f"{rv.name}_weights")
    restored = _tuned(copy_model(model, settings, weights)) if settings else copy_model(model)
    for x in filter(is_generalized, data_variables(restored)):
        if (name := f"{x.name}_learning_rate") in constant_data:
            restored[name].set_value(np.asarray(constant_data[name], dtype=float).reshape(()))
    return restored


def choices(constant_data: Mapping[str, Any], name: str) -> dict[str, Any] | None:
    """The ``settings``, ``route`` and ``calibration`` recorded for a variable, if it has a loss."""
    if f"{name}_settings" not in constant_data:
        return None
    return json.loads(np.asarray(constant_data[f"{name}_settings"], dtype=np.uint8).tobytes())


def reweighted(
    model: pm.Model, weights: Mapping[str, Any] | None = None, rate_factor: float = 1.0
) -> pm.Model:
    """A copy with other ``weights`` by variable and its rates scaled, but the same tuning."""
    weights = weights or {}
    plain = {name: Settings(LogLoss(), 1.0) for name in weights if not is_generalized(model[name])}
    copy = copy_model(model, plain, {})
    for x in filter(is_generalized, data_variables(copy)):
        term = read_term(copy, x)
        rate = term.rate if x.name in plain else term.rate * rate_factor
        new = as_values(x.name, weights[x.name]) if x.name in weights else None
        rewire(copy, term.rebuilt(rate=rate), new)
    return copy


def _tuned(model: pm.Model) -> pm.Model:
    parameters = Parameters(model)
    install(parameters, tune(parameters, untuned_terms(model)))
    return model


def copy_model(
    model: pm.Model, settings: Mapping[str, Settings] = {}, weights: Mapping[str, Any] = {}
) -> pm.Model:
    """Copy ``model``, wrapping the observed variables that have ``settings``."""
    for name in settings:
        refuse_partial_data(model, model[name])
    # PyMC refuses to copy initial values, so it is shown a view of the model without them.
    view = object.__new__(type(model))
    vars(view).update(vars(model), rvs_to_initial_values=dict.fromkeys(model.free_RVs))
    view.observed_RVs = observed_rvs(model)
    fgraph, memo = fgraph_from_model(view, inlined_views=True)

    for name, wanted in settings.items():
        node = memo[model[name]].owner
        old = base = node.inputs[0]
        given = weights.get(name)
        if is_generalized(old):
            record = old.owner.op.record
            own, _, kept, _, _ = record.split(variable.inputs_of(old))
            [base] = record.template.fill([record.template.dist], own)
            given = kept if given is None else given
        given = memo.get(given, given) if isinstance(given, Variable) else given
        variables = [n.outputs[0] for n in fgraph.apply_nodes if isinstance(n.op, ModelVar)]
        new = declare(name, base, variables, wanted, given)
        fgraph.change_node_input(node, 0, new, import_missing=True)

    copy = model_from_fgraph(fgraph, mutate_fgraph=True)
    order = {name: k for k, name in enumerate(model.named_vars)}
    for variables in (copy.free_RVs, copy.observed_RVs, copy.deterministics, copy.potentials):
        variables.sort(key=lambda x: order[x.name])
    for rv, initval in model.rvs_to_initial_values.items():
        if initval is not None:
            copy.set_initval(copy[rv.name], initval)
    return copy
