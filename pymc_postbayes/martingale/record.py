"""Keeping the settings of ``sample_martingale`` in its result, and reading them back."""

import uuid
from collections.abc import Mapping
from typing import Any

import numpy as np

from pymc_postbayes._describe import describe, revive

_ARRAYS = ("covariates", "weights", "importance", "groups")
_PREFIX = "resampling_"  # beside a model's own data

# Predictives and losses that no text can rebuild, kept for as long as this process lives.
_held: dict[str, Any] = {}


def recorded_objects(objects: Mapping[str, Any]) -> dict[str, str]:
    """The predictive and the loss as attrs: a description, and a key where that is not enough."""
    attrs = {}
    for name, value in objects.items():
        if value is not None:
            attrs[name] = describe(value)
            try:
                revive(attrs[name])
            except (TypeError, ValueError):
                key = next((key for key, x in _held.items() if x is value), uuid.uuid4().hex)
                attrs[f"{name}_key"], _held[key] = key, value
    return attrs


def recorded_arrays(arrays: Mapping[str, Any], *, with_model: bool) -> dict[str, np.ndarray]:
    """The arguments with an entry for each row, as variables of ``constant_data``."""
    found = {}
    for name, value in arrays.items():
        parts = value if isinstance(value, Mapping) else {None: value}
        for variable, part in parts.items():
            if part is not None:
                key = _PREFIX * with_model + name + ("" if variable is None else f"_{variable}")
                found[key] = np.array(part, dtype=int if name == "groups" else float)
    return found


def recorded_options(result: Any) -> dict[str, Any]:
    """The arguments that repeat the call behind ``result``, but for its model and statistics.

    Raises ``ValueError`` if the predictive or the loss is the user's, from another process.
    """
    attrs, constants = result.posterior.attrs, getattr(result, "constant_data", {})
    with_model = "prior" in attrs
    options = {
        name: _held[key] if (key := attrs.get(f"{name}_key")) in _held else revive(attrs[name])
        for name in ("predictive", "loss")
        if name in attrs
    }
    if with_model:
        options["prior"] = bool(attrs["prior"])
    else:
        options["observed"] = result.observed_data["observed"].values
    if "population" in attrs:
        options["population"] = int(attrs["population"])
    for name in _ARRAYS:
        key = _PREFIX * with_model + name
        if key in constants:
            options[name] = constants[key].values
        elif parts := [x for x in constants if x.startswith(f"{key}_")]:
            options[name] = {x.removeprefix(f"{key}_"): constants[x].values for x in parts}
    return options
