"""Keeping ArviZ's leave-one-out away from results for which it is wrong."""

from typing import Any

import arviz as az
import xarray as xr

from pymc_postbayes._host import PYMC6


def _check(groups: Any) -> None:
    if "log_likelihood" in groups:
        raise ValueError(
            "These are not draws of the Bayes posterior, so az.loo and az.compare would give wrong "
            "numbers from a log_likelihood group. Use pb.compare, which leaves rows out in the "
            "right way; for the pointwise values alone, pass extend_inferencedata=False."
        )


class GuardedTree(xr.DataTree):
    """A result that takes no ``log_likelihood`` group."""

    __slots__ = ()

    def __setitem__(self, key: str, value: Any) -> None:
        _check([key])
        super().__setitem__(key, value)


if not PYMC6:

    class GuardedData(az.InferenceData):
        """A result that takes no ``log_likelihood`` group."""

        def add_groups(self, group_dict: Any = None, *args: Any, **kwargs: Any) -> Any:
            _check([*(group_dict or ()), *kwargs])
            return super().add_groups(group_dict, *args, **kwargs)


def guard(result: Any) -> Any:
    """Make ``pm.compute_log_likelihood`` refuse to extend ``result``, and return it."""
    result.__class__ = GuardedTree if PYMC6 else GuardedData
    return result
