"""The parameters along the way, as the population is imputed."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from arviz_plots import PlotCollection

from pymc_postbayes._parallel import as_count
from pymc_postbayes.comparison.draws import element_name, elements, group, named_results
from pymc_postbayes.plots.canvas import Canvas, fit_colors
from pymc_postbayes.plots.posteriors import check_panel_count, interval_levels


def plot_paths(
    result: Any,
    *,
    var_names: str | Sequence[str] | None = None,
    coords: Mapping[str, Any] | None = None,
    num_paths: int = 40,
    ci_prob: float | None = None,
    backend: str | None = None,
    figure_kwargs: Mapping[str, Any] | None = None,
) -> PlotCollection:
    """Show how each parameter wanders, and settles, as values are imputed.

    Thin lines are single draws. The band and the thick line are the interval and the mean of all
    draws; for a martingale that line is level.

    Parameters
    ----------
    result
        A result of ``sample_martingale(paths=True)``, or a dict of results, some with paths.
    var_names, coords
        The variables to show, and labels to select along their dimensions.
    num_paths
        The number of thin lines.
    ci_prob
        The probability of the band; by default ArviZ's ``stats.ci_prob``.
    backend, figure_kwargs
        The drawing library, and options of the figure.

    Returns
    -------
    arviz_plots.PlotCollection
    """
    levels, count = interval_levels(ci_prob), as_count("num_paths", num_paths)
    found = {name: group(x, "paths") for name, x in named_results(result).items()}
    found = {name: x for name, x in found.items() if x.data_vars}
    if not found:
        raise ValueError("The result has no paths. Pass `paths=True` to pb.sample_martingale.")
    known = list(dict.fromkeys(str(var) for x in found.values() for var in x.data_vars))
    chosen = known if var_names is None else np.atleast_1d(var_names).tolist()
    if not chosen or not set(chosen) <= set(known):
        raise ValueError(f"`var_names` must list some of {known}; got {chosen}.")

    steps = np.unique(np.concatenate([x["step"].values for x in found.values()]))
    end = max(steps[np.isfinite(steps)].max(), 1)
    knee = max(steps[steps > 0].min(initial=end), end / 100)

    def place(step: Any) -> np.ndarray:
        """Linear for the first values, then logarithmic, with the limit a little past the end."""
        return np.minimum(np.log1p(step / knee), 1.12 * np.log1p(end / knee))

    panels: dict[str, dict[str, tuple[np.ndarray, np.ndarray]]] = {}
    for name, paths in found.items():
        paths = paths.sel(coords or {})
        for var in (x for x in chosen if x in paths):
            by_step = [elements(x) for x in paths[var].transpose("step", ...)]
            for label in by_step[0]:
                lines = place(paths["step"].values), np.array([x[label] for x in by_step])
                panels.setdefault(element_name(var, label), {})[name] = lines
    check_panel_count(len(panels))

    ticks = [
        0,
        *(x for x in 10.0 ** np.arange(16) if knee / 2 <= x <= end),
        *steps[np.isinf(steps)],
    ]
    labels = ["∞" if x == np.inf else f"{x:,.0f}" for x in ticks]
    colors = fit_colors(found)
    canvas = Canvas(list(panels), backend=backend, figure_kwargs=figure_kwargs)
    for panel, fits in enumerate(panels.values()):
        for name, (x, values) in fits.items():
            low, _, high = np.nanquantile(values, levels, axis=1)
            canvas.draw("fill_between_y", panel, x, low, high, color=colors[name], alpha=0.18)
            for line in values.T[:count]:
                canvas.draw("line", panel, x, line, color=colors[name], width=0.6, alpha=0.5)
            color = "B1" if len(found) == 1 else colors[name]
            canvas.draw("line", panel, x, np.nanmean(values, axis=1), color=color, width=1.8)
        canvas.ticks(panel, place(np.array(ticks)), labels)
        canvas.label(panel, x="values imputed")
    if len(found) > 1:
        canvas.legend(colors)
    return canvas.collection
