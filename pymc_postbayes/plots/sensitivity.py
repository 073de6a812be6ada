"""The posterior across learning rates."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
from arviz_plots import PlotCollection

from pymc_postbayes._data import as_values
from pymc_postbayes.comparison.draws import element_name, elements, named_results, posteriors
from pymc_postbayes.comparison.reading import method_of, model_of
from pymc_postbayes.comparison.sensitivity import across_rates, tempered_terms
from pymc_postbayes.generalized.fitted import Fitted, read_fitted
from pymc_postbayes.plots.canvas import Canvas, fit_colors
from pymc_postbayes.plots.posteriors import MAX_SCALARS, check_panel_count, interval_levels

_FACTORS = 2.0 ** np.linspace(-2, 2, 9)


def plot_sensitivity(
    fits: Any,
    *,
    model: pm.Model | Mapping[str, pm.Model] | None = None,
    rates: Sequence[float] | None = None,
    var_names: str | Sequence[str] | None = None,
    ci_prob: float | None = None,
    random_seed: Any = 0,
    backend: str | None = None,
    figure_kwargs: Mapping[str, Any] | None = None,
) -> PlotCollection:
    """Show each parameter's median and interval as the learning rate changes.

    The draws are reweighted where that is reliable, and drawn afresh where it is not. A dotted line
    marks the fit's own rate. Past twelve scalars, a vector's elements share a panel.

    Parameters
    ----------
    fits
        One result of ``pm.sample``, or a dict of results, of which the generalised ones are shown.
        A Bayes posterior on its own is shown as a power posterior.
    model
        As in :func:`compare`.
    rates
        By default, from a quarter to four times the fit's own. Where a model has several losses,
        these are the first one's rates, and the others change in proportion.
    var_names
        The variables to show; by default the free ones.
    ci_prob
        The probability of the intervals; by default ArviZ's ``stats.ci_prob``.
    random_seed
        Seeds any new draws.
    backend, figure_kwargs
        The drawing library, and options of the figure.

    Returns
    -------
    arviz_plots.PlotCollection
    """
    levels, rng = interval_levels(ci_prob), np.random.default_rng(random_seed)
    grid = None if rates is None else np.unique(as_values("rates", rates))
    if grid is not None and (grid[0] <= 0 or len(grid) < 2):
        raise ValueError("`rates` must hold two or more positive numbers.")
    results = named_results(fits)
    curves: dict[str, dict[str, dict[str, Any]]] = {}  # by variable, label and fit
    own_rates = {}
    for name, fitted in _with_rates(results, fits, model).items():
        own = own_rates[name] = fitted.target.rates[tempered_terms(fitted).argmax()]
        if own == 0:
            raise ValueError(f"{name!r} was drawn at a rate of zero. Fit it at a positive one.")
        free = [rv.name for rv in fitted.target.parameters.rvs]
        [shown] = posteriors({name: results[name]}, var_names or free).values()
        factors = _FACTORS if grid is None else grid / own
        bands = _bands(fitted, [str(var) for var in shown.data_vars], factors, levels, rng)
        for var, band in bands.items():
            labels = elements(shown[var].isel(chain=[0], draw=[0]))
            for i, label in enumerate(labels):
                curves.setdefault(var, {}).setdefault(label, {})[name] = own * factors, band[..., i]

    few = sum(map(len, curves.values())) <= MAX_SCALARS
    panels: dict[str, Mapping[str, Any]] = {}
    for var, by_label in curves.items():
        if few:
            panels |= {element_name(var, label): {label: x} for label, x in by_label.items()}
        else:
            panels[var] = by_label
    check_panel_count(len(panels))
    colors = fit_colors(results)
    canvas = Canvas(
        list(panels),
        backend=backend,
        panel_size=None if few else (3.6, 3.2),
        figure_kwargs=figure_kwargs,
    )
    for panel, members in enumerate(panels.values()):
        _draw(canvas, panel, members, own_rates, colors)
    canvas.legend({name: colors[name] for name in own_rates})
    return canvas.collection


def _with_rates(results: Mapping[str, Any], fits: Any, model: Any) -> dict[str, Fitted]:
    fitted = {
        name: read_fitted(name, result, model_of(name, fits, model))
        for name, result in results.items()
        if method_of(result) == "chains"
    }
    if not fitted:
        raise ValueError(
            "Only the draws of pm.sample can be moved to other learning rates. Pass a generalised "
            "or Bayes fit."
        )
    return {n: x for n, x in fitted.items() if any(t.settings for t in x.target.terms)} or fitted


def _bands(
    fitted: Fitted, names: list[str], factors: Any, levels: list[float], rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """For each variable, its quantiles, of shape (rates, levels, elements)."""
    bands: dict[str, list[np.ndarray]] = {name: [] for name in names}
    for points, weights in across_rates(fitted, factors, rng):
        for name, values in fitted.target.parameters.constrain(points, names).items():
            flat = values.reshape(len(values), -1).astype(float)
            bands[name].append(np.quantile(flat, levels, 0, weights=weights, method="inverted_cdf"))
    return {name: np.array(band) for name, band in bands.items()}


def _draw(
    canvas: Canvas,
    panel: int,
    members: Mapping[str, Mapping[str, Any]],
    own_rates: Mapping[str, float],
    colors: Mapping[str, str],
) -> None:
    alone = len(members) == 1
    for member in members.values():
        for name, (rates, band) in member.items():
            x, color = np.log2(rates), colors[name]
            low, median, high = band.T
            shade = max(0.25 / np.sqrt(len(members)), 0.01)
            canvas.draw("fill_between_y", panel, x, low, high, color=color, alpha=shade)
            canvas.draw("line", panel, x, median, color=color, width=1.8 if alone else 0.7)
    for name, own in own_rates.items():
        canvas.draw("vline", panel, np.log2(own), color=colors[name], linestyle=":", width=1)
    spanned = np.log2(np.concatenate([rates for x in members.values() for rates, _ in x.values()]))
    if not alone:
        _name_curves(canvas, panel, members, spanned)
    ticks = np.linspace(spanned.min(), spanned.max(), 5)
    canvas.ticks(panel, ticks, [f"{2**tick:.3g}" for tick in ticks])
    canvas.label(panel, x="learning rate")


def _name_curves(
    canvas: Canvas, panel: int, members: Mapping[str, Mapping[str, Any]], x: np.ndarray
) -> None:
    """Write as many labels at the curves' ends as have room."""
    bands = {label: next(iter(member.values()))[1] for label, member in members.items()}
    room, last = 0.07 * np.ptp(list(bands.values())), -np.inf
    for label, band in sorted(bands.items(), key=lambda item: item[1][-1, 1]):
        if band[-1, 1] >= last + room:
            last = band[-1, 1]
            canvas.note(panel, x.max(), last, f" {label}", horizontal_align="left", size=8)
    canvas.draw("xlim", panel, (x.min(), x.max() + 0.25 * np.ptp(x)))
