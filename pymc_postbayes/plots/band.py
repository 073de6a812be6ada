"""A curve with its credible band."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from arviz_plots import PlotCollection

from pymc_postbayes.comparison.draws import group, interval_probability
from pymc_postbayes.plots.canvas import Canvas

_CURVES = ("regression", "probability", "pdf", "quantile", "cdf", "mixing", "beta")
_LABELS = {
    "pdf": "density",
    "cdf": "CDF",
    "mixing": "mixing density",
    "regression": "conditional mean",
    "grid": "observed",
    "theta": "kernel mean",
    "at": "covariate",
}
_MOST_CURVES = 5  # in one panel; more are thinned evenly
_MOST_POINTS = 5000


def plot_band(
    result: Any,
    var_name: str | None = None,
    *,
    along: str | None = None,
    coords: Mapping[str, Any] | None = None,
    ci_prob: float | None = None,
    backend: str | None = None,
    figure_kwargs: Mapping[str, Any] | None = None,
) -> PlotCollection:
    """Draw a density, CDF, quantile or regression curve with its pointwise credible band.

    The line is the posterior mean and the band an equal-tailed interval. The data appear as a rug
    or as points. A joint density of two columns is drawn as the density of each.

    Parameters
    ----------
    result
        What :func:`sample_martingale` returns for :class:`Copula`, :class:`NewtonMixture` or
        :class:`QuantileFunction`, or any result with a vector in its posterior.
    var_name
        By default the first that the result has of ``"regression"``, ``"probability"``, ``"pdf"``
        and ``"quantile"``. Others are ``"cdf"``, ``"mixing"`` and ``"beta"``.
    along
        The dimension on the horizontal axis. The default is the variable's last, but ``"at"`` for
        quantiles given one covariate. Up to five curves show a second dimension.
    coords
        Labels to select, such as ``{"level": [0.1, 0.9]}``. A number picks the nearest label.
    ci_prob
        The probability of the band; by default ArviZ's ``stats.ci_prob``.
    backend, figure_kwargs
        The drawing library, and options of the figure.

    Returns
    -------
    arviz_plots.PlotCollection

    Examples
    --------
    >>> result = pb.sample_martingale(observed=y, covariates=x, predictive=pb.Copula())
    >>> pb.plot_band(result)
    >>> pb.plot_band(result, "pdf", coords={"at": [450, 650]})
    """
    prob = interval_probability(ci_prob)
    draws = _select(group(result, "posterior"), var_name, coords or {})
    name = str(draws.name)
    dims = [str(dim) for dim in draws.dims if dim not in ("chain", "draw")]
    if along is None and dims:
        lines = name == "quantile" and draws.sizes.get("at", 0) > 2 and "at_1" not in draws.coords
        along = "at" if lines else dims[-1]
    if along not in dims or len(dims) > 2:
        raise ValueError(
            f"{name!r} has the dimensions {dims}, and a band needs one to run `along`, with at "
            "most one more. Choose others with `var_name`, `along` or `coords`."
        )
    observed = _data(result, "observed_data", "observed")
    if "grid_1" in draws.coords:
        panels = _margins(draws)
    elif "coefficient" in dims and along != "coefficient":
        panels = {f"{name}[{k}]": draws.sel(coefficient=k) for k in draws["coefficient"].values}
    else:
        panels = {"": draws}

    canvas = Canvas(list(panels), backend=backend, figure_kwargs=figure_kwargs)
    for panel, curves in enumerate(panels.values()):
        _draw(canvas, panel, curves, along, prob)
        numbered = along == "at" and "at_1" in draws.coords
        across = "row of `at`" if numbered else _LABELS.get(along, along)
        canvas.label(panel, x=across, y=_LABELS.get(name, name))
        if along == "grid" and len(dims) == 1 and observed.size:
            rug = observed[:, panel]
            canvas.draw("scatter", panel, rug, 0 * rug, marker="|", color="B1", alpha=0.5)
        covariates = _data(result, "constant_data", "covariates")
        if along == "at" and covariates.shape[1] == 1 and observed.size:
            y = observed[:, 0] == observed.max() if name == "probability" else observed[:, 0]
            canvas.draw("scatter", panel, covariates[:, 0], 1.0 * y, color="B2", size=6, alpha=0.6)
    return canvas.collection


def _select(posterior: xr.Dataset, name: str | None, coords: Mapping[str, Any]) -> xr.DataArray:
    if not posterior.data_vars:
        raise ValueError("`result` has no posterior group. Pass what sample_martingale returned.")
    name = name or next((curve for curve in _CURVES if curve in posterior), None)
    if name not in posterior:
        raise ValueError(
            f"`var_name` must be a curve among {list(posterior.data_vars)}; got {name!r}. Copula, "
            "NewtonMixture and QuantileFunction give curves."
        )
    draws = posterior[name]
    for dim, labels in coords.items():
        if dim not in draws.dims:
            raise ValueError(f"{name!r} has no dimension {dim!r}; check `coords`.")
        if draws[dim].dtype.kind == "f":
            nearest = np.abs(np.subtract.outer(labels, draws[dim].values)).argmin(axis=-1)
            draws = draws.isel({dim: nearest})
        else:
            draws = draws.sel({dim: labels})
    return draws


def _data(result: Any, name: str, variable: str) -> np.ndarray:
    """A table of plain data, thinned to what a plot can show; empty if the result has none."""
    found = group(result, name).get(variable)
    if found is None:
        return np.empty((0, 0))
    return found.values.reshape(len(found), -1)[:: 1 + len(found) // _MOST_POINTS]


def _margins(draws: xr.DataArray) -> dict[str, xr.DataArray]:
    """Integrate a joint density on a full mesh over each column in turn."""
    columns = ["grid_0", "grid_1"]
    sizes = [len(np.unique(draws[column])) for column in columns]
    mesh = "grid_2" not in draws.coords and np.prod(sizes) == draws.sizes["grid"] > max(sizes)
    if draws.name != "pdf" or not mesh:
        raise ValueError(
            "Of a joint distribution, plot_band draws the 'pdf' of two columns on a full mesh. "
            "Fit one column, with any others as `covariates`."
        )
    joint = draws.drop_vars("grid").set_index(grid=columns).unstack("grid")
    return {
        f"column {k}": joint.integrate(columns[1 - k]).rename({column: "grid"})
        for k, column in enumerate(columns)
    }


def _stretches(x: np.ndarray, along: str) -> list[np.ndarray]:
    """Break a curve where even steps of a covariate skip a range that has no data."""
    steps = np.diff(x)
    even = np.isclose(steps, steps.min(), atol=0)
    gaps = np.flatnonzero(~even) + 1 if along == "at" and even.mean() > 0.6 else []
    return np.split(np.arange(len(x)), gaps)


def _draw(canvas: Canvas, panel: int, draws: xr.DataArray, along: str, prob: float) -> None:
    curves = {"": draws}
    for dim in set(draws.dims) - {"chain", "draw", along}:
        picks = np.arange(draws.sizes[dim])
        if len(picks) > _MOST_CURVES:
            picks = np.round(np.linspace(0.1, 0.9, _MOST_CURVES) * len(picks) - 0.5).astype(int)
        labels = draws[dim].values[picks]
        texts = [f"{label:.4g}" if isinstance(label, float) else label for label in labels]
        texts = texts if len(set(texts)) == len(texts) else list(labels)
        curves = {f"{dim} {t}": draws.isel({dim: k}) for t, k in zip(texts, picks, strict=True)}
    colors = {label: f"C{k}" for k, label in enumerate(curves)}
    x = draws[along].values
    # Counts, categories and unrelated rows have nothing between their points.
    apart = x.dtype.kind != "f" or len(x) <= 2 or (len(x) <= 40 and (np.diff(x) == 1).all())
    if x.dtype.kind not in "fiu":
        canvas.ticks(panel, np.arange(len(x)), list(x))
        x = np.arange(len(x))
    order, x, reach = np.argsort(x), np.sort(x), []
    for label, curve in curves.items():
        values = curve.transpose("chain", "draw", along).values.reshape(-1, len(x))[:, order]
        low, high = np.quantile(values, [(1 - prob) / 2, (1 + prob) / 2], axis=0)
        mean, style = values.mean(axis=0), {"color": colors[label]}
        if apart:
            canvas.draw("ciliney", panel, x, low, high, **style)
            canvas.draw("scatter", panel, x, mean, **style)
        else:
            for part in _stretches(x, along):
                canvas.draw(
                    "fill_between_y", panel, x[part], low[part], high[part], alpha=0.25, **style
                )
                canvas.draw("line", panel, x[part], mean[part], width=1.6, **style)
        reach.append(abs(mean - 0.5) < 0.493 if draws.name == "cdf" else high > 0.002 * high.max())
    # A default grid runs far into the tails, and out to any wild value.
    shown = x[np.any(reach, axis=0)]
    if along in ("grid", "theta") and len(shown) > 1:
        margin = 0.08 * np.ptp(shown)
        canvas.draw("xlim", panel, (shown[0] - margin, shown[-1] + margin))
    if len(curves) > 1:
        canvas.legend(colors)
