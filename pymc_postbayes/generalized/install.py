"""Writing a tuning into its model. Everything that can fail has been done by then."""

import json
from dataclasses import fields, replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorType, TensorVariable

from pymc_postbayes._data import Array
from pymc_postbayes._describe import describe
from pymc_postbayes._host import observed_rvs
from pymc_postbayes._model import Parameters
from pymc_postbayes._results import FORMAT_VERSION
from pymc_postbayes._standardize import Standardize
from pymc_postbayes.generalized import variable
from pymc_postbayes.generalized.settings import Adjustment, Calibration
from pymc_postbayes.generalized.term import ZERO, Term
from pymc_postbayes.generalized.tuning import Tuning, needs_tuning


def install(parameters: Parameters, tuning: Tuning) -> None:
    """Give each generalised variable its tuning, and the free variables their start."""
    model = parameters.model
    del model.observed_RVs[len(observed_rvs(model)) :]  # repeats would stop pm.sample
    for function, calibration in zip(tuning.functions, tuning.calibrations, strict=True):
        if (term := function.term).settings is not None:
            changes = _as_graphs(parameters, calibration.adjustment)
            rewire(model, term.rebuilt(rate=calibration.rate, **changes))
            _record_choices(model, term, calibration)
    _standardize(parameters, tuning.start, tuning.scale)


def rewire(model: pm.Model, term: Term, weights: Array | None = None) -> None:
    """Make the model's variable stand for ``term``, under new ``weights`` if there are any.

    The variable is changed in place, since the user and the rest of the model refer to it.
    """
    assert term.settings is not None
    name, x = term.name, model[term.name]
    given = x.owner.op.record.split(variable.inputs_of(x))[2]
    if weights is not None or (isinstance(given, Constant) and given.ndim):
        given = _store(model, f"{name}_weights", given.data if weights is None else weights)
    rate = _store(model, f"{name}_learning_rate", np.float64(term.rate))
    sources = ancestors(term.inputs, blockers=model.basic_RVs)
    watched = [
        v for v in sources if isinstance(v, SharedVariable) and isinstance(v.type, TensorType)
    ]
    if (bandwidth := getattr(term.loss, "bandwidth", None)) is not None:
        watched.append(_store(model, f"{name}_bandwidth", np.asarray(bandwidth, dtype=float)))
    if term.ignored is not None or f"{name}_ignored" in model.named_vars:
        _store(
            model,
            f"{name}_ignored",
            np.flatnonzero(False if term.ignored is None else term.ignored),
        )

    inputs = [*term.inputs, rate, given, term.penalty, *term.shift, *term.shift.values(), *watched]
    record = variable.Record(
        name, term.settings, term.template, term.loss, term.nodes, len(term.shift), term.ignored
    )
    if needs_tuning(term):
        data = record.data(inputs, model.rvs_to_values.get(x))
        record = replace(record, fingerprint=variable.fingerprint(data))
    node = variable.apply(record, inputs).owner
    x.owner.op, x.owner.inputs = node.op, node.inputs


def _store(model: pm.Model, name: str, value: Any) -> TensorVariable:
    """Hold ``value`` in a ``pm.Data``, from where it reaches the result's ``constant_data``."""
    if name not in model.named_vars:
        return pm.Data(name, value, model=model)
    model[name].set_value(np.asarray(value, model[name].dtype))
    return model[name]


def _record_choices(model: pm.Model, term: Term, calibration: Calibration) -> None:
    """Store the settings as the bytes of a JSON text, since ``pm.Data`` holds only numbers."""
    settings = {f.name: getattr(term.settings, f.name) for f in fields(term.settings)}  # type: ignore[arg-type]
    settings["loss"] = settings["loss"] and describe(settings["loss"])
    route = term.route if needs_tuning(term) else "closed form"
    choices = {"settings": settings, "route": route, "calibration": calibration.method}
    text = json.dumps(
        choices | {"format_version": FORMAT_VERSION}, default=lambda number: number.item()
    )
    _store(model, f"{term.name}_settings", np.frombuffer(text.encode(), np.uint8).astype("int32"))


def _as_graphs(parameters: Parameters, adjustment: Adjustment | None) -> dict[str, Any]:
    """The adjustment as a term's ``shift`` and ``penalty``, over the free variables."""
    if adjustment is None:
        return {}
    names = parameters.names(adjustment.indices)
    rvs = [rv for rv in parameters.rvs if rv.name in names]
    order = np.argsort(adjustment.indices)  # into the model's order
    centre, matrix = adjustment.centre[order], adjustment.matrix[np.ix_(order, order)]
    flat = pt.concatenate([parameters.forward(rv).ravel() for rv in rvs])
    offsets, root = flat - adjustment.origin[order], adjustment.root[:, order]
    moved = centre + pt.dot(matrix, offsets)
    shift, end = {}, 0
    for rv in rvs:
        start, end = end, end + len(parameters.indices([rv]))
        value, transform = parameters.piece(rv, moved[start:end]), parameters.transforms[rv]
        value = value if transform is None else transform.backward(value, *rv.owner.inputs)
        shift[rv] = rv.type.filter_variable(value.astype(rv.dtype))
    return {
        "shift": shift,
        "penalty": 0.5 * (pt.dot(root, offsets) ** 2).sum() if len(root) else ZERO,
    }


def _standardize(parameters: Parameters, start: Array, scale: Array) -> None:
    model = parameters.model
    for rv, where in parameters.slices.items():
        if not (scale[where].size and (scale[where] > 0).all()):
            continue
        initval = model.rvs_to_initial_values[rv]
        far = (np.abs(parameters.start - start)[where] > 10 * scale[where]).any()
        stranded = None if not far or isinstance(initval, str | None) else initval
        centre, width = (x[where].reshape(parameters.shapes[rv]) for x in (start, scale))
        transform = Standardize(rv, parameters.transforms[rv], centre, width, stranded)
        model.values_to_rvs.pop(model.rvs_to_values[rv])
        model.create_value_var(rv, transform=transform, default_transform=None)
