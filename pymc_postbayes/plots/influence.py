"""The observations that each fit leans on, and those that it discounts."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
from arviz_plots import PlotCollection

from pymc_postbayes.comparison.candidate import ModelCandidate
from pymc_postbayes.comparison.influence import Influence, influence
from pymc_postbayes.comparison.reading import read_candidates
from pymc_postbayes.plots.canvas import Canvas, fit_colors
from pymc_postbayes.plots.posteriors import check_panel_count

_MAX_POINTS = 3000  # for one fit in one panel
_DISCOUNTED = 0.1


def plot_influence(
    fits: Any,
    *,
    model: pm.Model | Mapping[str, pm.Model] | None = None,
    var_names: str | Sequence[str] | None = None,
    annotate: int = 4,
    backend: str | None = None,
    figure_kwargs: Mapping[str, Any] | None = None,
) -> PlotCollection:
    """Show which observations move each fit, and which it discounts.

    For each observed variable, one panel has the distance that the posterior moves when a row is
    left out, in its own sds. The other has the weight that the fit's loss gives the row, where the
    likelihood gives every row one. Of many thousand rows, the most extreme and a sample are drawn.

    Parameters
    ----------
    fits
        What :func:`sample_all` returns, any dict of results, or one result. Fits without a model
        have no loss, and are left out.
    model
        As in :func:`compare`.
    var_names
        The observed variables and loss potentials to show; by default all.
    annotate
        How many rows to name by their coordinates, at most, in each panel.
    backend, figure_kwargs
        The drawing library, and options of the figure.

    Returns
    -------
    arviz_plots.PlotCollection
    """
    everyone = read_candidates(fits, model, var_names, predicting=False)
    candidates = {n: c for n, c in everyone.items() if isinstance(c, ModelCandidate)}
    if not candidates:
        raise ValueError("Influence is measured through a model's loss, and no fit has a model.")
    colors, chosen = fit_colors(everyone), [var_names] if isinstance(var_names, str) else var_names
    influences: dict[str, dict[str, Influence]] = {}  # by variable and fit
    for name, candidate in candidates.items():
        for term in candidate.fitted.target.terms:
            if chosen is None or term.name in chosen:
                influences.setdefault(term.name, {})[name] = influence(candidate, term.name)
    panels = []
    for var, found in influences.items():
        panels.append((var, "shift", {name: x.shift for name, x in found.items()}))
        if weights := {name: x.weight for name, x in found.items() if x.weight is not None}:
            panels.append((var, "weight", weights))
    titles = {"shift": "{}: influence", "weight": "{}: weight in the loss"}
    check_panel_count(len(panels))
    canvas = Canvas(
        [titles[kind].format(var) for var, kind, _ in panels],
        backend=backend,
        columns=2,
        panel_size=(4.4, 3.2),
        figure_kwargs=figure_kwargs,
    )
    for panel, (var, kind, values) in enumerate(panels):
        stacked = np.nan_to_num(list(values.values()), nan=float(kind == "weight"))
        own_model = candidates[next(iter(values))].fitted.model
        dim, labels = _row_labels(own_model, var, stacked.shape[1])
        extremity = stacked.max(axis=0) if kind == "shift" else -stacked.min(axis=0)
        order = np.argsort(-extremity, kind="stable")
        rest = order[_MAX_POINTS // 2 :]
        drawn = np.union1d(
            order[: _MAX_POINTS // 2], np.sort(rest)[:: 1 + len(rest) * 2 // _MAX_POINTS]
        )
        for index, (name, own) in enumerate(values.items()):
            # Shrinking markers keep fits that agree from hiding each other.
            size = (56 if len(drawn) < 200 else 16) * 0.12 ** (index / max(len(values) - 1, 2))
            canvas.draw("scatter", panel, drawn, own[drawn], color=colors[name], size=size, width=0)
        named = order[:annotate]
        if kind == "weight":
            named = named[extremity[named] > -_DISCOUNTED]
        else:
            named = named[extremity[named] > 2 * np.median(extremity)]
        _annotate(canvas, panel, named, np.abs(extremity), labels, stacked.max())
        canvas.label(panel, x=dim, y="shift, in posterior sds" if kind == "shift" else "weight")
    canvas.legend({name: colors[name] for name in candidates})
    return canvas.collection


def _annotate(
    canvas: Canvas, panel: int, rows: np.ndarray, heights: np.ndarray, labels: Any, top: float
) -> None:
    """Name rows, raising a name until it clears those before it."""
    taken: list[tuple[int, float]] = []
    for row in rows:
        y = heights[row]
        width = 0.025 * (2 + len(str(labels[row]))) * len(heights)
        while top > 0 and any(abs(row - x) < width and abs(y - h) < 0.05 * top for x, h in taken):
            y += 0.055 * top
        taken.append((row, y))
        side = "left" if row < len(heights) / 2 else "right"
        canvas.note(panel, row, y, f"  {labels[row]}  ", horizontal_align=side, size=9)


def _row_labels(model: pm.Model, var: str, count: int) -> tuple[str, Sequence[Any]]:
    dims = model.named_vars_to_dims.get(var) or (None,)
    labels = model.coords.get(dims[0])
    if labels is None or len(labels) != count:
        return "row", range(count)
    return f"{dims[0]} (position)", labels
