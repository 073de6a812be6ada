"""Keeping ArviZ's leave-one-out away from results for which it is wrong.

``az.loo`` reads any ``log_likelihood`` group as belonging to a Bayes posterior, and nothing that
a result can store makes it check. So the check sits where PyMC adds that group.
"""

from functools import cache, wraps
from typing import Any

import pymc as pm
from pymc.stats import log_density


@cache
def install() -> None:
    """Make ``pm.compute_log_likelihood`` refuse to extend our results. Others pass untouched."""
    original = log_density.compute_log_density

    @wraps(original)
    def checked(idata: Any, **options: Any) -> Any:
        extends = options.get("extend_inferencedata", True)
        likelihood = options.get("kind", "likelihood") == "likelihood"
        if extends and likelihood and _is_not_bayes(idata, options.get("model")):
            raise ValueError(
                "These are not draws of the Bayes posterior, so az.loo and az.compare would give "
                "wrong numbers from a log_likelihood group. Use pb.compare, which leaves rows out "
                "in the right way; for the pointwise values alone, pass extend_inferencedata=False."
            )
        return original(idata, **options)

    log_density.compute_log_density = checked


def _is_not_bayes(result: Any, model: pm.Model | None) -> bool:
    """Whether the draws are not of chains, or had a loss where ``model`` has a likelihood."""
    attrs = getattr(getattr(result, "posterior", None), "attrs", {})
    if attrs.get("inference_library") == __package__:
        return True
    model, constants = pm.modelcontext(model), getattr(result, "constant_data", ())
    return any(
        all(f"{rv.name}_{part}" in constants for part in ("settings", "learning_rate"))
        and f"{rv.name}_settings" not in model.named_vars
        for rv in model.observed_RVs
    )
