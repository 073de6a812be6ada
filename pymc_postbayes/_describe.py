"""Losses and predictives as JSON text, so that a stored result can name what made it."""

import dataclasses
import importlib
import json
import sys
from typing import Any

import numpy as np


def describe(settings: Any) -> str:
    """JSON for a frozen dataclass, or for plain containers of them. Functions leave only a name."""
    return json.dumps(settings, default=_encode)


def revive(text: str) -> Any:
    """The inverse of :func:`describe`. It builds dataclasses alone, and imports only our own."""
    return json.loads(text, object_hook=_decode)


def _encode(value: Any) -> Any:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.init}
        return {"class": f"{type(value).__module__}:{type(value).__qualname__}", "fields": fields}
    if hasattr(value, "__array__"):
        return np.asarray(value).tolist()
    return {"class": f"opaque:{getattr(value, '__name__', type(value).__name__)}", "fields": {}}


def _decode(entry: dict[str, Any]) -> Any:
    if entry.keys() != {"class", "fields"}:
        return entry
    module, _, name = entry["class"].partition(":")
    if module.partition(".")[0] == __package__:
        # By public name, so that stored results outlive a move of the file.
        module = __package__
        importlib.import_module(module)
    kind = getattr(sys.modules.get(module), name, None)
    if not (isinstance(kind, type) and dataclasses.is_dataclass(kind)):
        raise ValueError(
            f"The result was made with {name!r}, which cannot be rebuilt from its name. "
            "Pass the model or object that holds it."
        )
    return kind(**entry["fields"])
