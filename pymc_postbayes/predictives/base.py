"""What a predictive is, and what it hands to the driver."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from pymc_postbayes._data import Array, Sample


class Population(NamedTuple):
    """A population for each draw, as weighted atoms.

    Attributes
    ----------
    weights
        Of shape (draws, atoms); each row sums to one.
    values
        Of shape (draws, atoms[, columns]), or None where the atoms are the observed rows.
    rows
        The observed row whose covariates each atom has, of shape (atoms,) or (draws, atoms), or
        None where that does not matter.
    """

    weights: Array
    values: Array | None = None
    rows: np.ndarray | None = None


class Future(NamedTuple):
    """A batch of predictive resampling.

    Attributes
    ----------
    curves
        Arrays by name, each with the draws first.
    imputed
        The first values drawn, of shape (draws, kept[, columns]).
    rows
        The observed row whose covariates each of those has, of shape (draws, kept).
    limit
        The infinite population, if it was asked for.
    """

    curves: dict[str, Array]
    imputed: Array
    rows: np.ndarray
    limit: Population | None


@runtime_checkable
class Predictive(Protocol):
    """A rule for the next observation."""

    def fit(self, observed: Any, covariates: Any = None) -> Any:
        """The predictive after these rows."""
