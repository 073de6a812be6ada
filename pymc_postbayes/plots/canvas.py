"""The drawing surface of every plot: panels, one colour for each fit, and literal text."""

import html
import math
from collections.abc import Iterable, Mapping, Sequence
from importlib import import_module
from typing import Any

import numpy as np
import xarray as xr
from arviz_base import rc_context, rcParams
from arviz_plots import PlotCollection
from numpy.typing import ArrayLike

USUAL_FITS = ("bayes", "generalized", "martingale", "variational")


def fit_colors(names: Iterable[str]) -> dict[str, str]:
    """Give each fit a colour of the active style; the usual fits always get the same one."""
    names = list(names)
    taken = {name: USUAL_FITS.index(name) for name in names if name in USUAL_FITS}
    free = (index for index in range(len(names) + len(taken)) if index not in taken.values())
    return {name: f"C{taken[name] if name in taken else next(free)}" for name in names}


def literal(text: object, backend: str) -> str:
    """Escape text so that the backend draws it as typed, not as mathematics or markup."""
    if backend == "matplotlib":
        return str(text).replace("$", r"\$")
    if backend == "plotly":
        return html.escape(str(text), quote=False).replace("$", "&#36;")
    return str(text)


class Canvas:
    """A grid of panels on ArviZ's plotting layer, drawn on with plain arrays.

    Parameters
    ----------
    titles : sequence of str
        One title for each panel. Panels are addressed by position.
    backend : {"matplotlib", "bokeh", "plotly", "none"}, optional
        The drawing library; by default ArviZ's ``plot.backend``.
    columns : int, optional
        Panels in a row; by default as many as keep the figure about as wide as tall.
    panel_size : tuple of float, optional
        Width and height of one panel in inches; by default panels shrink as they multiply.
    figure_kwargs : mapping, optional
        Passed to ``PlotCollection.wrap``.

    Attributes
    ----------
    collection : PlotCollection
        What a plotting function returns.
    """

    def __init__(
        self,
        titles: Sequence[str],
        *,
        backend: str | None = None,
        columns: int | None = None,
        panel_size: tuple[float, float] | None = None,
        figure_kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        self.backend = backend or rcParams["plot.backend"]
        self._library = import_module(f"arviz_plots.backend.{self.backend}")
        count = len(titles)
        columns = min(count, columns or (count if count <= 3 else math.ceil(math.sqrt(count))))
        width, height = panel_size or {1: (6.0, 3.6), 2: (4.0, 3.0), 3: (3.4, 2.6)}.get(
            columns, (2.6, 1.9)
        )
        size = (width * columns + 1.4, height * math.ceil(count / columns))
        options = {"figsize": size, "figsize_units": "inches", **(figure_kwargs or {})}
        if self.backend == "matplotlib":
            options.setdefault("layout", "constrained")
        panels = xr.Dataset({"title": ("panel", list(titles))}, {"panel": np.arange(count)})
        with rc_context({"plot.max_subplots": None}):
            self.collection = PlotCollection.wrap(
                panels,
                cols=["panel"],
                col_wrap=columns,
                backend=self.backend,
                figure_kwargs=options,
            )
        self._targets = self.collection.viz["plot"].values
        for panel, title in enumerate(titles):
            self.draw("title", panel, literal(title, self.backend), size=11)
            if self.backend == "matplotlib":  # whose default ticks collide in a small panel
                self._targets[panel].locator_params(nbins=round(1.5 * width))

    def draw(self, visual: str, panel: int, *args: Any, **style: Any) -> Any:
        """Call one of the backend's primitives on a panel.

        ``visual`` is, for instance, ``"line"``, ``"step"`` or ``"scatter"`` (x, y),
        ``"fill_between_y"`` (x, bottom, top), ``"ciliney"`` (x, bottom, top), ``"vline"``,
        ``"hline"``, ``"xlim"`` or ``"remove_axis"``. Colours are ``"C0"``, ``"C1"``, ...
        from the style's cycle, or ``"B1"`` to ``"B3"`` for black to grey.
        """
        return getattr(self._library, visual)(*args, target=self._targets[panel], **style)

    def label(self, panel: int, *, x: object = None, y: object = None) -> None:
        """Name a panel's axes."""
        for visual, text in (("xlabel", x), ("ylabel", y)):
            if text is not None:
                self.draw(visual, panel, literal(text, self.backend))

    def ticks(self, panel: int, positions: ArrayLike, labels: Sequence[object]) -> None:
        """Label positions on the horizontal axis, upright where they would collide."""
        texts = [literal(label, self.backend) for label in labels]
        crowded = max(map(len, texts)) * len(texts) > 36
        self.draw("xticks", panel, np.asarray(positions), texts, rotation=90 if crowded else 0)

    def note(self, panel: int, x: float, y: float, text: object, **style: Any) -> None:
        """Write text at a point."""
        self.draw("text", panel, x, y, literal(text, self.backend), **style)

    def legend(self, colors: Mapping[str, str]) -> None:
        """Add the figure's legend, from names and their colours."""
        # Matplotlib drops a legend entry that starts with an underscore; a space keeps it.
        names = [literal(name, self.backend) for name in colors]
        names = [f" {name}" if name.startswith("_") else name for name in names]
        mapping = xr.DataArray(list(colors.values()), coords={"fit": names})
        self.collection.update_aes_from_dataset("color", xr.Dataset({"mapping": mapping}))
        self.collection.data = self.collection.data.assign(color=mapping.assign_coords(fit=names))
        self.collection.add_legend("fit", title="")
