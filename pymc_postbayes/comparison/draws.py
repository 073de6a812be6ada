"""Reading draws out of results, whichever container holds them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from arviz_base import rcParams
from pymc.util import is_transformed_name


def named_results(fits: Any) -> dict[str, Any]:
    """Take a mapping of name to result, or one result, as a plain dict."""
    if hasattr(fits, "posterior"):
        return {str(fits.posterior.attrs.get("method", "fit")): fits}
    if not isinstance(fits, Mapping) or not fits:
        raise ValueError(
            "`fits` must be what pb.sample_all returns, one result, or a dict of name to result; "
            f"got {'an empty' if isinstance(fits, Mapping) else 'a'} {type(fits).__name__}."
        )
    for name, result in fits.items():
        if not hasattr(result, "posterior"):
            raise ValueError(
                f"Fit {name!r} has no posterior group. Pass what pm.sample, pb.sample_martingale "
                "or pb.sample_variational returned."
            )
    return {str(name): result for name, result in fits.items()}


def group(result: Any, name: str) -> xr.Dataset:
    """Return one group of a result, empty if it has none of that name."""
    found = getattr(result, name, None)
    if found is None:
        return xr.Dataset()
    return found.to_dataset() if isinstance(found, xr.DataTree) else found


def posteriors(
    fits: Any,
    var_names: str | Sequence[str] | None = None,
    coords: Mapping[str, Any] | None = None,
) -> dict[str, xr.Dataset]:
    """Select each fit's draws, without the samplers' transformed variables.

    A name in ``var_names`` needs to be in one fit only; ``"~name"`` leaves a variable out.
    """
    found = {name: group(result, "posterior") for name, result in named_results(fits).items()}
    known = dict.fromkeys(str(var) for draws in found.values() for var in draws.data_vars)
    if var_names is None:
        chosen = [var for var in known if not is_transformed_name(var)]
    else:
        asked = [var_names] if isinstance(var_names, str) else list(var_names)
        for var in asked:
            if var not in known and var.removeprefix("~") not in known:
                raise ValueError(f"No fit has a variable {var!r}; `var_names` takes {list(known)}.")
        chosen = [var for var in asked if var in known] or [
            var for var in known if f"~{var}" not in asked and not is_transformed_name(var)
        ]
    for dim in coords or {}:
        if not any(dim in draws.dims for draws in found.values()):
            raise ValueError(f"No fit has a dimension {dim!r}; check `coords`.")
    selected = {}
    for name, draws in found.items():
        draws = draws[[var for var in chosen if var in draws]]
        if draws.data_vars:
            selected[name] = draws.sel(
                {dim: at for dim, at in (coords or {}).items() if dim in draws.dims}
            )
    if not selected:
        raise ValueError("`var_names` leaves no variable to show.")
    return selected


def elements(variable: xr.DataArray) -> dict[str, np.ndarray]:
    """Split a variable into its scalars' pooled draws, by coordinate label (``""`` if scalar)."""
    variable = variable.transpose("chain", "draw", ...)
    values = variable.values.reshape(variable.sizes["chain"] * variable.sizes["draw"], -1)
    axes = [variable.get_index(dim) for dim in variable.dims[2:]]
    labels = [
        ", ".join(str(axis[i]) for axis, i in zip(axes, index, strict=True))
        for index in np.ndindex(variable.shape[2:])
    ]
    if len(set(labels)) < len(labels):
        labels = [f"{label} ({position})" for position, label in enumerate(labels)]
    return dict(zip(labels, values.T.astype(float), strict=True))


def element_name(var: object, label: str) -> str:
    """Write a scalar's name as ArviZ does: ``beta[north]``."""
    return f"{var}[{label}]" if label else str(var)


def interval_probability(ci_prob: float | None) -> float:
    """Check an interval's probability, which defaults to ArviZ's."""
    prob = rcParams["stats.ci_prob"] if ci_prob is None else ci_prob
    if not 0 < prob < 1:
        raise ValueError(f"`ci_prob` must lie between 0 and 1; got {prob}.")
    return float(prob)
