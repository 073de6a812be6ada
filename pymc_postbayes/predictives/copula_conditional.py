"""The covariates' side of the conditional copula, shared by regression and classification."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pymc_postbayes._data import Array
from pymc_postbayes._numerics import copula
from pymc_postbayes._numerics.copula import Places
from pymc_postbayes.predictives.covariates import Covariates

MOST_PLACES = 2000
_RETAINED = 0.2  # the largest share of a conditional law that may still be its start


@dataclass(frozen=True, eq=False)
class Neighbours:
    """How much each observed row tells about the response at other covariates.

    With ``widened``, future rows count for at least as much where the covariates are sparse as
    where they are typical. Otherwise the posterior narrows as the data thin out.
    """

    covariates: Covariates
    rho: Array
    widened: bool

    def places(self, rows: Array) -> Places:
        return Places.of(self.covariates.scores(rows), self.rho)

    @cached_property
    def observed(self) -> Places:
        return self.places(self.covariates.table)

    @cached_property
    def distinct(self) -> tuple[Array, np.ndarray, np.ndarray]:
        """The distinct rows, the first row number of each, and which of them each row is."""
        return np.unique(self.covariates.table, axis=0, return_index=True, return_inverse=True)

    def supported(self, rows: Array) -> np.ndarray:
        """Whether the data have replaced most of the start at each of these rows."""
        similarity = self.places(rows).similarity(self.observed)
        rate, rng = copula.rates(1, similarity.shape[1]), np.random.default_rng(0)
        weights = (
            copula.local_weight(np, rate, 1.0, rng.permutation(similarity, axis=1))
            for _ in range(10)
        )
        return np.mean([np.prod(1 - weight, axis=1) for weight in weights], axis=0) < _RETAINED

    def similarity(self, rows: Array) -> Array:
        """The kernel of future steps, (rows, observed rows)."""
        if len(self.rho) == 0:
            return np.ones((len(rows), len(self.covariates.table) if self.covariates.count else 1))
        # A bandwidth near zero would make it certain that a covariate has no effect.
        rho = np.maximum(self.rho, self.widened * np.sqrt(0.4 / len(self.rho)))
        here, there = (
            Places.of(self.covariates.scores(r), rho) for r in (rows, self.covariates.table)
        )
        similarity = here.similarity(there)
        if self.widened:
            similarity /= similarity.mean(axis=1, keepdims=True).clip(1e-300, 1)
        return similarity

    def every_place(self) -> Array:
        """The distinct rows, where a task needs the conditional law at all of them."""
        if len(self.distinct[0]) > MOST_PLACES:
            raise ValueError(
                f"This needs the copula at each of the {len(self.distinct[0]):,} distinct rows of "
                f"covariates, which is quadratic in them; the limit is {MOST_PLACES:,}. Round the "
                "covariates, or use BayesianBootstrap or QuantileFunction."
            )
        return self.distinct[0]

    def shares(self, row_shares: Array) -> Array:
        """Add up rows' shares, (draws, rows), by distinct row."""
        return np.array([np.bincount(self.distinct[2], shares) for shares in row_shares])
