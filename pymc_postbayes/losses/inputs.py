"""What several losses ask of their settings, their samples and their laws."""

from numbers import Real
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_postbayes._data import Array, Sample, as_values
from pymc_postbayes.losses.law import Atoms, Law

# One length for all columns, or one for each.
Lengths = float | tuple[float, ...]


def check_between(name: str, value: Any, low: float, high: float, *, closed: bool = False) -> None:
    """Require a number between ``low`` and ``high``; ``closed`` admits ``low`` itself."""
    if not isinstance(value, Real) or not (low < float(value) < high or (closed and value == low)):
        interval = f"{'[' if closed else '('}{low:g}, {high:g})"
        raise ValueError(f"{name} must be a number in {interval}, but is {value!r}.")


def as_lengths(name: str, value: Any) -> Lengths | None:
    """A user's bandwidth or scale in a form that compares, hashes and prints."""
    if value is None:
        return None
    lengths = as_values(name, value)
    if lengths.ndim > 1 or not (lengths > 0).all():
        raise ValueError(f"{name} must be positive, one number or one a column, but is {value!r}.")
    return lengths.item() if lengths.size == 1 else tuple(lengths.tolist())


def by_column(name: str, lengths: Lengths | None, values: Array) -> Array:
    """``lengths`` in the shape of one row of ``values``."""
    if lengths is None:
        raise ValueError(f"{name} is not set. Pass it, or call the loss's `tuned` first.")
    if isinstance(lengths, tuple) and (len(lengths),) != values.shape[1:]:
        raise ValueError(
            f"{name} has {len(lengths)} entries, but the rows have {values[0].size} column(s). "
            "Pass one number, or one for each column."
        )
    return np.full(values.shape[1:], lengths)


def require_variation(name: str, lengths: Array) -> Array:
    """Pass on spreads taken from the data, unless a constant column has made one zero."""
    if not np.all(lengths > 0):
        where = f" in column {np.argmin(lengths)}" if lengths.size > 1 else ""
        raise ValueError(
            f"all its values are equal{where}, so they give no default {name}. "
            f"Set `{name}=` on the loss, in the data's units."
        )
    return lengths


def balanced_scales(data: Sample) -> Lengths | None:
    """Divisors that give all columns one robust spread, the geometric mean of theirs."""
    if data.values[0].size == 1:
        return 1.0
    spreads = require_variation("scale", data.spread())
    return as_lengths("scale", spreads / np.exp(np.log(spreads).mean()))


def two_samples(observed: Any, simulated: Any) -> tuple[Array, Array]:
    """The arguments of ``distance``, as vectors or as tables of equal width."""
    first, second = as_values("observed", observed), as_values("simulated", simulated)
    if first.ndim > 2 or second.ndim > 2 or first.size // len(first) != second.size // len(second):
        raise ValueError(
            f"'observed' has shape {first.shape} and 'simulated' {second.shape}. "
            "Pass two vectors, or two tables of rows with the same columns."
        )
    return (first.ravel(), second.ravel()) if first.size == len(first) else (first, second)


def require_one_law(loss: object, law: Law) -> None:
    """Refuse a regression, for a loss that is no sum of proper scores."""
    if not law.identical:
        raise ValueError(
            f"{type(loss).__name__} compares all rows with one distribution, but here each row "
            "has its own, as in a regression. Use MMD, Energy, BetaDivergence, GammaDivergence "
            "or LogLoss."
        )


def require_scalars(loss: object, columns: int | None) -> None:
    """Refuse vector-valued rows."""
    if columns:
        raise ValueError(
            f"{type(loss).__name__} is defined for scalar rows, but these have {columns} "
            "columns. Use MMD, Energy or Wasserstein."
        )


def shared_parameter(law: Law, index: int) -> TensorVariable | None:
    """A parameter of the family without its axis of rows, or None if rows differ in it."""
    if law.identical:
        return law.params[index]
    family = law.family
    parameter = family.dist_params(law.dist.owner)[index]
    rank = len(law.shape) - family.ndim_supp + family.ndims_params[index]
    parameter = pt.atleast_Nd(parameter, n=rank)
    axes = 1 if law.columns else len(law.shape)
    return parameter[(0,) * axes] if all(parameter.type.broadcastable[:axes]) else None


def stands_for_density(law: Law, atoms: Atoms) -> bool:
    """Whether the atoms sample a continuous law by design, so that the gaps may be filled."""
    return not law.discrete and not atoms.independent
