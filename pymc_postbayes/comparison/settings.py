"""Reading back what a result was made with."""

from contextlib import suppress
from typing import Any

from pymc_postbayes._describe import revive
from pymc_postbayes.generalized.rewrite import choices

_OBJECTS = ("predictive", "loss", "divergence")


def settings(result: Any) -> dict[str, Any]:
    """What a result records of how it was made, whether it is fresh or read from disk.

    Parameters
    ----------
    result
        From ``pm.sample`` on a generalised model, :func:`sample_variational` or
        :func:`sample_martingale`.

    Returns
    -------
    dict
        The posterior's attrs with ``format_version``, and an entry for each generalised variable:
        its ``loss``, ``learning_rate``, ``bandwidth``, ``route`` and ``calibration``. A loss or
        predictive that cannot be rebuilt from its name stays JSON text.

    Examples
    --------
    >>> pb.settings(result)["y"]["route"]  # doctest: +SKIP
    'closed form'
    """
    found, constants = dict(result.posterior.attrs), getattr(result, "constant_data", {})
    for key in constants:
        if (name := key.removesuffix("_settings")) != key and f"{name}_learning_rate" in constants:
            stored = dict(choices(constants, name) or {})
            found.setdefault("format_version", stored.pop("format_version"))
            tuned = {
                part: constants[f"{name}_{part}"].values.squeeze().tolist()
                for part in ("learning_rate", "bandwidth")
                if f"{name}_{part}" in constants
            }
            found[name] = _revived(stored.pop("settings") | stored | tuned)
    return _revived(found)


def _revived(entries: dict[str, Any]) -> dict[str, Any]:
    for key in _OBJECTS:
        if isinstance(entries.get(key), str):
            with suppress(ValueError):
                entries[key] = revive(entries[key])
    return entries
