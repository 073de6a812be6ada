"""Each fit's predictions against the data."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
from arviz_plots import PlotCollection
from scipy import ndimage

from pymc_postbayes._data import Array, Sample, as_values
from pymc_postbayes.comparison.candidate import Plan
from pymc_postbayes.comparison.draws import element_name, group, named_results
from pymc_postbayes.comparison.reading import read_candidates
from pymc_postbayes.plots.canvas import Canvas, fit_colors
from pymc_postbayes.plots.posteriors import check_panel_count, interval_levels

_CELLS = 2e6  # draws times rows
_MAX_POINTS = 3000
_MAX_COUNTS = 60  # the widest range of whole numbers to draw one by one
_FINE_BINS = 400
_BAND_POINTS = 100


def plot_predictive(
    fits: Any,
    *,
    model: pm.Model | Mapping[str, pm.Model] | None = None,
    var_names: str | Sequence[str] | None = None,
    x: Any = None,
    ci_prob: float | None = None,
    random_seed: Any = 0,
    backend: str | None = None,
    figure_kwargs: Mapping[str, Any] | None = None,
) -> PlotCollection:
    """Draw each fit's posterior predictive distribution over the data.

    Parameters
    ----------
    fits
        What :func:`sample_all` returns, any dict of results, or one result.
    model
        As in :func:`compare`.
    var_names
        The observed variables to show; by default all. Each column of a table gets a panel.
    x
        A covariate: the name of a ``pm.Data``, or a value for each row. The rows' predictive
        medians and intervals are then drawn along it. By default the rows are pooled.
    ci_prob
        The probability of those intervals; by default ArviZ's ``stats.ci_prob``.
    random_seed
        Seeds the simulations.
    backend, figure_kwargs
        The drawing library, and options of the figure.

    Returns
    -------
    arviz_plots.PlotCollection
    """
    levels, candidates = interval_levels(ci_prob), read_candidates(fits, model, var_names)
    data, colors = next(iter(candidates.values())).data, fit_colors(candidates)
    seed = int(np.random.default_rng(random_seed).integers(2**62))
    covariate = None if x is None else _covariate(x, fits)
    titles = [
        element_name(var, str(j) if sample.values.ndim > 1 else "")
        for var, sample in data.items()
        for j in range(sample.values[0].size)
    ]
    check_panel_count(len(titles))
    panels = []
    for k, (var, sample) in enumerate(data.items()):
        if covariate is not None and covariate.shape != sample.weights.shape:
            raise ValueError(
                f"`x` has the shape {covariate.shape}, but {var!r} has {len(sample.values)} rows. "
                "Pass one number for each row."
            )
        plan = Plan(int(np.clip(_CELLS / sample.values.size, 4, 4000)), levels[2] - levels[0], seed)
        replicates = {name: c.simulate(list(c.data)[k], plan) for name, c in candidates.items()}
        for j in np.ndindex(sample.values.shape[1:]):
            column = Sample(sample.values[(..., *j)], sample.weights)
            panels.append((column, {name: y[(..., *j)] for name, y in replicates.items()}))

    canvas = Canvas(titles, backend=backend, figure_kwargs=figure_kwargs)
    for panel, (column, replicates) in enumerate(panels):
        if covariate is None:
            _draw_pooled(canvas, panel, column, replicates, colors)
        else:
            _draw_along(canvas, panel, covariate, column, replicates, colors, levels)
            canvas.label(panel, x=x if isinstance(x, str) else getattr(x, "name", None))
    canvas.legend({"data": "B3"} | colors)
    return canvas.collection


def _covariate(x: Any, fits: Any) -> Array:
    if not isinstance(x, str):
        return as_values("x", x)
    for result in named_results(fits).values():
        if x in (constants := group(result, "constant_data")):
            return as_values(x, constants[x])
    raise ValueError(f"No fit has a pm.Data named {x!r}. Pass the covariate's values as `x`.")


def _draw_pooled(
    canvas: Canvas,
    panel: int,
    data: Sample,
    replicates: Mapping[str, Array],
    colors: Mapping[str, str],
) -> None:
    values = data.values[data.weights > 0]
    ends = np.array([np.quantile(y[:200], [0.002, 0.25, 0.75, 0.998]) for y in replicates.values()])
    low, high = min(values.min(), ends[:, 0].min()), max(values.max(), ends[:, 3].max())
    # Wild values, observed or simulated, must not squeeze the rest into one bin.
    quartiles = data.quantile([0.25, 0.75])
    reach = 12 * max(np.ptp(quartiles), np.min(ends[:, 2] - ends[:, 1])) or high - low or 1.0
    low, high = max(low, quartiles[0] - reach), min(high, quartiles[1] + reach)
    whole = all(np.array_equal(y, np.round(y)) for y in (values, *replicates.values()))
    bins = int(np.clip((high - low) / reach * 6 * data.size ** (1 / 3), 8, 80))
    if whole:
        step = 1 if high - low <= _MAX_COUNTS else np.ceil((high - low) / bins)
        edges = np.arange(np.floor(low) - 0.5, high + step, step)
    else:
        edges = np.linspace(low, high if high > low else low + reach, bins + 1)

    def density(y: Array, edges: Array) -> Array:
        weights = np.broadcast_to(data.weights, y.shape)
        return np.histogram(y, edges, weights=weights)[0] / weights.sum() / np.diff(edges)

    heights = np.repeat(density(data.values, edges), 2)
    outline = np.repeat(edges, 2)[1:-1]
    canvas.draw("fill_between_y", panel, outline, 0 * heights, heights, color="B3", alpha=0.5)
    fine = edges if whole else np.linspace(edges[0], edges[-1], _FINE_BINS + 1)
    centres = (fine[1:] + fine[:-1]) / 2
    for name, y in replicates.items():
        curve = density(y, fine)
        if whole:
            canvas.draw("scatter", panel, centres, curve, color=colors[name], size=14)
        else:
            curve = ndimage.gaussian_filter1d(curve, 2.0)
        canvas.draw("line", panel, centres, curve, color=colors[name])
    canvas.draw("remove_axis", panel, axis="y")
    if hidden := int(np.sum((values < edges[0]) | (values > edges[-1]))):
        canvas.label(panel, x=f"{hidden} of the data lie beyond this range")


def _draw_along(
    canvas: Canvas,
    panel: int,
    x: Array,
    data: Sample,
    replicates: Mapping[str, Array],
    colors: Mapping[str, str],
    levels: Sequence[float],
) -> None:
    order = np.argsort(x, kind="stable")
    order = order[data.weights[order] > 0]
    shown = order[:: 1 + len(order) // _MAX_POINTS]
    canvas.draw("scatter", panel, x[shown], data.values[shown], color="B3", size=12, width=0)
    # Rows at one value of the covariate are pooled, and so are neighbours where rows are many.
    starts = np.unique(x[order], return_index=True)[1]
    stretches = np.split(order, starts[:: 1 + len(starts) // _BAND_POINTS][1:])
    places = np.array([x[rows].mean() for rows in stretches])
    for name, y in replicates.items():
        low, median, high = np.transpose([np.quantile(y[:, rows], levels) for rows in stretches])
        canvas.draw("fill_between_y", panel, places, low, high, color=colors[name], alpha=0.15)
        canvas.draw("line", panel, places, median, color=colors[name])
