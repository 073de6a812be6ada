"""Which rows of a model are resampled together."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm

from pymc_postbayes._data import Sample
from pymc_postbayes.generalized.term import Term


@dataclass(frozen=True, eq=False)
class Rows:
    """The rows of all terms as one sample, and the place of each term's rows in it.

    Terms describe the same rows if they share their first dimension, or if one label or survey
    weight is given for each row of them all. Otherwise their rows stand one after another. With
    several terms, the sample's values are only the rows' numbers.
    """

    data: Sample
    places: Sequence[slice]

    @classmethod
    def of(cls, model: pm.Model, terms: Sequence[Term], *designs: Any) -> "Rows":
        """``designs`` are the arguments that have an entry for each row, or None."""
        _check(terms)
        first = terms[0].data
        if len(terms) == 1:
            return cls(first, [slice(None)])
        count = len(first.weights)
        dims = {(model.named_vars_to_dims.get(x.name) or (None,))[0] for x in terms}
        together = (len(dims) == 1 and None not in dims) or any(
            np.shape(x) == (count,) for x in designs
        )
        if together and all(np.array_equal(x.data.weights, first.weights) for x in terms):
            weights, places = first.weights, [slice(None)] * len(terms)
        else:
            weights = np.concatenate([x.data.weights for x in terms])
            ends = np.cumsum([len(x.data.weights) for x in terms]).tolist()
            places = [slice(*pair) for pair in zip([0, *ends], ends, strict=False)]
        return cls(Sample(np.arange(len(weights), dtype=float), weights), places)


def _check(terms: Sequence[Term]) -> None:
    if not terms:
        raise ValueError(
            "The model has no observed variable, so it has no rows to resample. If its likelihood "
            "is a pm.Potential, declare the rows' losses with pb.LossPotential instead."
        )
    for term in terms:
        if not term.independent:
            raise ValueError(
                f"The values of {term.name!r} depend on one another, as in a time series or a "
                "Gaussian process, so they cannot be resampled one by one. Use pm.sample, or "
                "write the likelihood as one conditional distribution for each row."
            )
