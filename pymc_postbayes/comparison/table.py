"""One table of several posteriors."""

from collections.abc import Mapping, Sequence
from typing import Any

import arviz_stats
import pandas as pd
import xarray as xr

from pymc_postbayes.comparison.draws import posteriors


def summary(
    fits: Any,
    *,
    var_names: str | Sequence[str] | None = None,
    coords: Mapping[str, Any] | None = None,
    kind: str = "all",
    ci_prob: float | None = None,
    ci_kind: str | None = None,
    round_to: int | None = None,
) -> pd.DataFrame:
    """Summarise several posteriors in one table, with each parameter's fits side by side.

    Parameters
    ----------
    fits : mapping of str to result
        What :func:`sample_all` returns, or any dict of results.
    var_names : str or sequence of str, optional
        Variables to show; ``"~name"`` leaves one out.
    coords : mapping, optional
        Labels to select along the variables' dimensions.
    kind : str, default "all"
        ``"stats"``, ``"diagnostics"``, ``"all"``, or another kind of ``arviz_stats.summary``.
    ci_prob : float, optional
        Probability of the interval; by default ArviZ's ``stats.ci_prob``.
    ci_kind : {"eti", "hdi"}, optional
        Kind of the interval; by default ArviZ's ``stats.ci_kind``.
    round_to : int, optional
        Decimals to keep. By default nothing is rounded.

    Returns
    -------
    pandas.DataFrame
        Indexed by ``parameter`` and ``fit``.

    Examples
    --------
    >>> pb.summary(pb.sample_all(model)).loc["mu"]  # doctest: +SKIP
    """
    tables = {
        name: pd.DataFrame(
            arviz_stats.summary(
                xr.DataTree.from_dict({"posterior": draws.astype(float)}),
                kind=kind,
                ci_prob=ci_prob,
                ci_kind=ci_kind,
                round_to="none",
            )
        )
        for name, draws in posteriors(fits, var_names, coords).items()
    }
    table = pd.concat(tables, names=["fit", "parameter"]).swaplevel()
    parameters = table.index.get_level_values("parameter")
    table = table.iloc[pd.factorize(parameters)[0].argsort(kind="stable")]
    return table if round_to is None else table.round(round_to)
