"""Building what ``pm.sample`` returns, from independent draws."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import arviz as az
import numpy as np
import pymc as pm
import xarray as xr
from pymc.backends.arviz import coords_and_dims_for_inferencedata, find_constants, find_observations

from pymc_postbayes._host import PYMC6
from pymc_postbayes._version import __version__

FORMAT_VERSION = 1

Variables = Mapping[str, Any]


def build_result(
    posterior: Variables,
    *,
    chains: int = 1,
    attrs: Mapping[str, Any],
    model: pm.Model | None = None,
    sample_stats: Variables | None = None,
    paths: Variables | None = None,
    data: Mapping[str, Variables] | None = None,
    dims: Mapping[str, Sequence[str]] | None = None,
    coords: Mapping[str, Any] | None = None,
) -> Any:
    """A result whose ``posterior`` has ``attrs`` and the format's version.

    Arrays in ``posterior``, ``sample_stats`` and ``paths`` have all chains' draws on their first
    axis; those in ``paths`` have ``step`` next. ``model`` gives the labels and the groups of data,
    to which ``dims``, ``coords`` and ``data`` (variables by group) add. A coordinate that is a
    pair ``(dim, values)`` lies along that dimension. ``attrs`` of None are left out, and booleans
    become integers, since netCDF stores neither.
    """
    all_dims: dict[str, Any] = {}
    all_coords: dict[str, Any] = {}
    fixed: dict[str, dict[str, Any]] = {}
    if model is not None:
        all_coords, all_dims = coords_and_dims_for_inferencedata(model)
        fixed = {"observed_data": find_observations(model), "constant_data": find_constants(model)}
    all_dims, all_coords = all_dims | dict(dims or {}), all_coords | dict(coords or {})
    for name, variables in (data or {}).items():
        fixed[name] = fixed.get(name, {}) | dict(variables)

    def draws(variables: Variables, labels: Mapping[str, Any], *more: str) -> xr.Dataset:
        split = {
            name: np.reshape(x, (chains, len(x) // chains, *np.shape(x)[1:]))
            for name, x in variables.items()
        }
        return _dataset(split, ("chain", "draw", *more), labels, all_coords)

    groups = {"posterior": draws(posterior, all_dims)}
    if sample_stats:
        groups["sample_stats"] = draws(sample_stats, {})
    if paths:
        groups["paths"] = draws(paths, all_dims, "step")
    groups |= {name: _dataset(x, (), all_dims, all_coords) for name, x in fixed.items() if x}
    groups["posterior"].attrs |= {
        key: int(value) if isinstance(value, bool | np.bool_) else value
        for key, value in {**attrs, "format_version": FORMAT_VERSION}.items()
        if value is not None
    }
    if PYMC6:
        return xr.DataTree(children={name: xr.DataTree(x) for name, x in groups.items()})
    return az.InferenceData(**groups)


def _dataset(
    variables: Variables, leading: tuple[str, ...], dims: Mapping[str, Any], coords: Variables
) -> xr.Dataset:
    """As ArviZ's ``dict_to_dataset``, which takes longer than all the draws of a small job."""
    arrays, sizes = {}, dict[str, int]()
    for name, value in variables.items():
        given = dict(enumerate(dims.get(name, ())))
        own = (given.get(k) or f"{name}_dim_{k}" for k in range(np.ndim(value) - len(leading)))
        arrays[name] = xr.Variable((*leading, *own), np.asarray(value))
        sizes |= arrays[name].sizes
    labels: dict[Any, Any] = {}
    indexes: dict[Any, Any] = {}
    for dim, size in sizes.items():
        axis = (
            _numbered(dim, size) if coords.get(dim) is None else xr.Coordinates({dim: coords[dim]})
        )
        labels |= axis.variables
        indexes |= axis.xindexes
    labels |= {name: x for name, x in coords.items() if isinstance(x, tuple) and x[0] in sizes}
    stamp = {
        "created_at": datetime.now(UTC).isoformat(),
        "inference_library": __package__,
        "inference_library_version": __version__,
    }
    # PyMC lets a pm.Data share the name of its dimension, whose labels then stand for it.
    arrays = {name: x for name, x in arrays.items() if name not in labels}
    return xr.Dataset(arrays, xr.Coordinates(labels, indexes), stamp)


@lru_cache(maxsize=8)
def _numbered(dim: str, size: int) -> xr.Coordinates:
    return xr.Coordinates({dim: np.arange(size)})
