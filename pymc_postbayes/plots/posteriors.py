"""Several posteriors, overlaid."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from arviz_plots import PlotCollection
from arviz_stats.base import array_stats

from pymc_postbayes.comparison.draws import element_name, elements, interval_probability, posteriors
from pymc_postbayes.plots.canvas import Canvas, fit_colors

MAX_PANELS = 100
MAX_SCALARS = 12  # past this many scalars, vectors are drawn as intervals
_LABELS_IN_A_PANEL = 17
_PANELS_FOR_A_VECTOR = 4


class _Panel(NamedTuple):
    """One scalar's densities or, with several labels, a stretch of a vector's intervals."""

    var: str
    labels: list[str]

    @property
    def title(self) -> str:
        return element_name(self.var, self.labels[0]) if len(self.labels) == 1 else self.var


def plot_compare(
    fits: Any,
    *,
    var_names: str | Sequence[str] | None = None,
    coords: Mapping[str, Any] | None = None,
    ci_prob: float | None = None,
    backend: str | None = None,
    figure_kwargs: Mapping[str, Any] | None = None,
) -> PlotCollection:
    """Overlay the posteriors of several fits.

    Each scalar gets a panel of densities, with the medians and equal-tailed intervals below
    them. Past twelve scalars, a vector is drawn as intervals along its labels.

    Parameters
    ----------
    fits : mapping of str to result
        What :func:`sample_all` returns, or any dict of results.
    var_names : str or sequence of str, optional
        Variables to show; ``"~name"`` leaves one out.
    coords : mapping, optional
        Labels to select along the variables' dimensions.
    ci_prob : float, optional
        Probability of the intervals; by default ArviZ's ``stats.ci_prob``.
    backend : {"matplotlib", "bokeh", "plotly", "none"}, optional
        The drawing library.
    figure_kwargs : mapping, optional
        Options of the figure, such as ``figsize``.

    Returns
    -------
    arviz_plots.PlotCollection
    """
    levels = interval_levels(ci_prob)
    draws: dict[str, dict[str, dict[str, np.ndarray]]] = {}  # by variable, label and fit
    selected = posteriors(fits, var_names, coords)
    for fit, posterior in selected.items():
        for var, variable in posterior.data_vars.items():
            for label, values in elements(variable).items():
                draws.setdefault(str(var), {}).setdefault(label, {})[fit] = values
    panels = _lay_out({var: list(labels) for var, labels in draws.items()})
    colors = fit_colors(selected)
    canvas = Canvas([p.title for p in panels], backend=backend, figure_kwargs=figure_kwargs)
    for index, (var, labels) in enumerate(panels):
        if len(labels) == 1:
            _draw_densities(canvas, index, draws[var][labels[0]], colors, levels)
        else:
            _draw_intervals(canvas, index, {at: draws[var][at] for at in labels}, colors, levels)
    canvas.legend(colors)
    return canvas.collection


def interval_levels(ci_prob: float | None) -> list[float]:
    """Return the quantile levels of an equal-tailed interval's ends and of the median."""
    prob = interval_probability(ci_prob)
    return [(1 - prob) / 2, 0.5, (1 + prob) / 2]


def check_panel_count(count: int) -> None:
    """Refuse a figure too large to read."""
    if count > MAX_PANELS:
        raise ValueError(
            f"That would take {count} panels, and the limit is {MAX_PANELS}. Choose fewer with "
            "`var_names` or `coords`."
        )


def _lay_out(labels: Mapping[str, list[str]]) -> list[_Panel]:
    few = sum(map(len, labels.values())) <= MAX_SCALARS
    panels = []
    for var, own in labels.items():
        if few or len(own) <= 2:
            size = 1
        else:
            parts = math.ceil(len(own) / _LABELS_IN_A_PANEL)
            size = math.ceil(len(own) / parts) if parts <= _PANELS_FOR_A_VECTOR else len(own)
        panels += [_Panel(var, own[start : start + size]) for start in range(0, len(own), size)]
    check_panel_count(len(panels))
    return panels


def density_curve(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Estimate a density in standard units, so that the data's units do not matter."""
    low, high = np.quantile(values, [0.001, 0.999])
    inside = values[(values >= low) & (values <= high)]
    grid, density, _ = array_stats.kde((inside - low) / (high - low))
    return low + grid * (high - low), density / (high - low)


def _draw_densities(
    canvas: Canvas,
    panel: int,
    draws: Mapping[str, np.ndarray],
    colors: Mapping[str, str],
    levels: Sequence[float],
) -> None:
    finite = {fit: x[np.isfinite(x)] for fit, x in draws.items() if np.isfinite(x).any()}
    top = 0.0
    for fit, values in finite.items():
        points, counts = np.unique(values, return_counts=True)
        if len(points) <= 20 or np.ptp(np.quantile(values, [0.001, 0.999])) == 0:
            height = counts / len(values)
            canvas.draw("ciliney", panel, points, 0 * height, height, color=colors[fit], alpha=0.5)
            canvas.draw("scatter", panel, points, height, color=colors[fit], size=14)
        else:
            grid, height = density_curve(values)
            canvas.draw("line", panel, grid, height, color=colors[fit])
            canvas.draw(
                "fill_between_y", panel, grid, 0 * grid, height, color=colors[fit], alpha=0.15
            )
        top = max(top, height.max())
    for row, (fit, values) in enumerate(finite.items(), start=1):
        ends, depth = np.quantile(values, levels), np.full(3, -0.06 * row * top)
        canvas.draw("line", panel, ends, depth, color=colors[fit], width=2)
        canvas.draw("scatter", panel, ends[1:2], depth[1:2], color=colors[fit], size=18)
    canvas.draw("remove_axis", panel, axis="y")


def _draw_intervals(
    canvas: Canvas,
    panel: int,
    draws: Mapping[str, Mapping[str, np.ndarray]],
    colors: Mapping[str, str],
    levels: Sequence[float],
) -> None:
    labels = list(draws)
    dense = len(labels) > _LABELS_IN_A_PANEL
    for order, (fit, color) in enumerate(colors.items()):
        places = [place for place, label in enumerate(labels) if fit in draws[label]]
        if not places:
            continue
        low, median, high = np.quantile([draws[labels[i]][fit] for i in places], levels, axis=1)
        x = np.array(places) + 0.7 * ((order + 0.5) / len(colors) - 0.5)
        canvas.draw("ciliney", panel, x, low, high, color=color, width=0.5 if dense else 1.3)
        canvas.draw("scatter", panel, x, median, color=color, size=2 if dense else 9)
    step = math.ceil(len(labels) / _LABELS_IN_A_PANEL) * (2 if dense else 1)
    canvas.ticks(panel, np.arange(0, len(labels), step), labels[::step])
