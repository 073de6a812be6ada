"""The covariates' side of the conditional copula, shared by regression and classification."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from pymc_postbayes._data import Array
from pymc_postbayes._numerics import copula
from pymc_postbayes._numerics.copula import Places
from pymc_postbayes.predictives.covariates import Covariates

MOST_PLACES = 2000
_NEIGHBOURS, _REACH = 2, 0.3  # so many rows within so many sds always count as near
_RETAINED = 0.2  # the largest share of a conditional law that may still be its start


@dataclass(frozen=True, eq=False)
class Neighbours:
    """How much each observed row tells about the response at other covariates.

    With ``balanced``, future rows count for as much at one place as at any other. Otherwise the
    posterior narrows as the data thin out, and is far too wide where many rows are equal.
    """

    covariates: Covariates
    rho: Array
    balanced: bool

    def places(self, rows: Array) -> Places:
        return Places.of(self.covariates.scores(rows), self.rho)

    @cached_property
    def observed(self) -> Places:
        return self.places(self.covariates.table)

    @cached_property
    def distinct(self) -> tuple[Array, np.ndarray, np.ndarray]:
        """The distinct rows, the first row number of each, and which of them each row is."""
        table = self.covariates.table if self.covariates.count else np.zeros((1, 1))
        return np.unique(table, axis=0, return_index=True, return_inverse=True)

    def supported(self, rows: Array) -> np.ndarray:
        """Whether each row has data nearby, and they have replaced most of the start there."""
        return self._near_data(rows) & self._learnt(rows)

    def _near_data(self, rows: Array) -> np.ndarray:
        if not self.covariates.starts:
            return np.ones(len(rows), bool)
        observed = self.covariates.positions(self.covariates.table)
        tree = KDTree(observed)
        usual = tree.query(observed[:: 1 + len(observed) // 300], [_NEIGHBOURS + 1])[0]
        reach = max(_REACH, 1.5 * float(np.quantile(usual, 0.9)))
        return tree.query(self.covariates.positions(rows), [_NEIGHBOURS])[0][:, 0] <= reach

    def _learnt(self, rows: Array) -> np.ndarray:
        similarity = self.places(rows).similarity(self.observed)
        rate, rng = copula.rates(1, similarity.shape[1]), np.random.default_rng(0)
        weights = (
            copula.local_weight(np, rate, 1.0, rng.permutation(similarity, axis=1))
            for _ in range(10)
        )
        return np.mean([np.prod(1 - weight, axis=1) for weight in weights], axis=0) < _RETAINED

    def similarity(self, rows: Array, among: Any = slice(None)) -> Array:
        """The kernel of future steps, from ``rows`` to the observed ones, or those ``among``."""
        count = len(self.rho)
        if count == 0:
            return np.ones((len(rows), len(self.covariates.table) if self.covariates.count else 1))
        # A bandwidth near zero would make it certain that a covariate has no further effect. The
        # least one leaves a prediction about as uncertain as a linear regression would.
        rho = np.maximum(self.rho, self.balanced * np.sqrt(min(0.4, np.log1p(count) / count)))
        here = Places.of(self.covariates.scores(rows), rho)
        similarity = here.similarity(
            Places.of(self.covariates.scores(self.covariates.table[among]), rho)
        )
        if self.balanced:
            similarity /= similarity.mean(axis=1, keepdims=True).clip(1e-300)
            # Among many covariates a row is near itself alone, and a draw would collapse there.
            similarity = similarity.clip(0, max(4, similarity.shape[1] / 4))
        return similarity

    @property
    def most_kept(self) -> int:
        """The most values to impute one by one: each is a step at every distinct row."""
        return min(1_000_000, 50_000_000 // len(self.distinct[0]))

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
