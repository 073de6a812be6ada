"""Building what ``pm.sample`` returns, from independent draws."""

from collections.abc import Mapping, Sequence
from typing import Any

import arviz as az
import numpy as np
import pymc as pm
import xarray as xr
from arviz_base import dict_to_dataset
from pymc.backends.arviz import coords_and_dims_for_inferencedata, find_constants, find_observations

import pymc_postbayes
from pymc_postbayes._guard import guard
from pymc_postbayes._host import PYMC6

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
    """A guarded result whose ``posterior`` has ``attrs`` and the format's version.

    Arrays in ``posterior``, ``sample_stats`` and ``paths`` have all chains' draws on their first
    axis; those in ``paths`` have ``step`` next. ``model`` gives the labels and the groups of data,
    to which ``dims``, ``coords`` and ``data`` (variables by group) add. ``attrs`` of None are left
    out, and booleans become integers, since netCDF stores neither.
    """
    all_dims: dict[str, Any] = {}
    all_coords: dict[str, Any] = {}
    fixed: dict[str, dict[str, Any]] = {"observed_data": {}, "constant_data": {}}
    if model is not None:
        all_coords, all_dims = coords_and_dims_for_inferencedata(model)
        fixed = {"observed_data": find_observations(model), "constant_data": find_constants(model)}
    all_dims, all_coords = all_dims | dict(dims or {}), all_coords | dict(coords or {})
    for name, variables in (data or {}).items():
        fixed[name] = fixed.get(name, {}) | dict(variables)

    def dataset(variables: Variables, leading: list[str], labels: Mapping[str, Any]) -> xr.Dataset:
        return dict_to_dataset(
            dict(variables),
            sample_dims=leading,
            dims={name: list(labels[name]) for name in variables if name in labels},
            coords=all_coords,
            inference_library=pymc_postbayes,
            check_conventions=False,
        )

    def draws(variables: Variables, labels: Mapping[str, Any], *more: str) -> xr.Dataset:
        split = {
            name: np.reshape(x, (chains, len(x) // chains, *np.shape(x)[1:]))
            for name, x in variables.items()
        }
        return dataset(split, ["chain", "draw", *more], labels)

    groups = {"posterior": draws(posterior, all_dims)}
    if sample_stats:
        groups["sample_stats"] = draws(sample_stats, {})
    if paths:
        groups["paths"] = draws(paths, all_dims, "step")
    groups |= {name: dataset(x, [], all_dims) for name, x in fixed.items() if x}
    for group in groups.values():
        group.attrs.pop("sample_dims", None)
        group.attrs["inference_library_version"] = pymc_postbayes.__version__
    groups["posterior"].attrs |= {
        key: int(value) if isinstance(value, bool | np.bool_) else value
        for key, value in {**attrs, "format_version": FORMAT_VERSION}.items()
        if value is not None
    }
    return guard(xr.DataTree.from_dict(groups) if PYMC6 else az.InferenceData(**groups))
