"""The one entrance for users' data: everything past it is clean float64."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

Array: TypeAlias = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Sample:
    """Rows, of shape (n,) or (n, columns), with their frequencies, of shape (n,)."""

    values: Array
    weights: Array

    @classmethod
    def of(cls, name: str, values: Any, weights: Any = None) -> "Sample":
        """Check a user's values and weights; errors speak of ``name``."""
        clean = as_values(name, values)
        return cls(clean, as_weights(name, weights, len(clean)))

    @property
    def size(self) -> float:
        """The number of observations, repeats included."""
        return float(self.weights.sum())

    def quantile(self, levels: ArrayLike) -> Array:
        """Quantiles of each column; a frequency counts exactly as repeats do."""
        return np.quantile(self.values, levels, axis=0, weights=self.weights, method="inverted_cdf")

    def spread(self) -> Array:
        """A robust sd of each column, which is zero only for a constant one."""
        distances = Sample(np.abs(self.values - self.quantile(0.5)), self.weights)
        median = 1.4826 * distances.quantile(0.5)
        return np.where(median > 0, median, np.average(distances.values, 0, self.weights))


def as_values(name: str, values: Any, *, whole: bool = False) -> Array:
    """Return ``values`` as a finite float64 array with at least one row, or say why not."""
    if isinstance(values, np.ma.MaskedArray):
        values = np.where(np.ma.getmaskarray(values), np.nan, values.data)
    try:
        raw = np.atleast_1d(values)
    except ValueError as error:
        raise ValueError(f"The rows of {name!r} differ in length. Pass a full table.") from error
    if raw.size == 0:
        raise ValueError(f"{name!r} has no rows. Pass at least one observation.")
    if raw.dtype.kind not in "biuf":
        raw = np.atleast_1d(np.asarray(values, dtype=object))
        raw = np.where(pd.isna(raw), np.nan, raw)
        is_number = np.vectorize(lambda x: hasattr(x, "__float__") and not isinstance(x, str))
        _require(is_number(raw), raw, name, "Convert it to numbers, such as category codes.")
    clean = np.array(raw, dtype=np.float64, order="C")
    _require(np.isfinite(clean), clean, name, "Drop or impute missing and infinite values first.")
    if whole:
        _require(clean % 1 == 0, clean, name, "Its distribution allows whole numbers only.")
    return clean


def as_weights(name: str, weights: Any, rows: int, *, argument: str = "weights") -> Array:
    """Return one non-negative weight for each of the ``rows`` rows of ``name``."""
    if weights is None:
        return np.ones(rows)
    label = f"{argument} of {name}"
    clean = as_values(label, weights)
    if clean.shape != (rows,):
        raise ValueError(
            f"{label!r} has shape {clean.shape}, but there are {rows} rows. Pass one for each row."
        )
    _require(clean >= 0, clean, label, "They must not be negative.")
    if not clean.any():
        raise ValueError(f"{label!r} is zero everywhere. At least one row needs a positive one.")
    return clean


def resamples(weights: Array, count: int, rng: np.random.Generator) -> Array:
    """``count`` draws of the Bayesian bootstrap, as frequencies with the sum of ``weights``."""
    drawn = rng.gamma(weights, size=(count, len(weights)))
    return drawn * weights.sum() / drawn.sum(axis=1, keepdims=True)


def _require(good: NDArray[np.bool_], values: NDArray[Any], name: str, remedy: str) -> None:
    if not good.all():
        first = tuple(int(i) for i in np.unravel_index(np.argmin(good), good.shape))
        position = first[0] if len(first) == 1 else first
        raise ValueError(f"{name!r} holds {values.item(first)!r} at position {position}. {remedy}")
