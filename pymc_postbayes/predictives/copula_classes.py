"""The fitted copula for a response of two classes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from pymc_postbayes._data import Array
from pymc_postbayes._numerics import copula
from pymc_postbayes._numerics.copula import Places
from pymc_postbayes._numerics.schedule import COARSE, Schedule, urn, urn_limit
from pymc_postbayes._numerics.trend import Trend
from pymc_postbayes.predictives.base import Axes, Future, Population
from pymc_postbayes.predictives.column import paired
from pymc_postbayes.predictives.copula_conditional import MOST_PLACES, Neighbours
from pymc_postbayes.predictives.curves import CurveFit
from pymc_postbayes.predictives.ordering import Rows


def starting_chances(logits: Array) -> Array:
    return special.expit(logits).clip(copula.CLASS_FLOOR, 1 - copula.CLASS_FLOOR)


def learn(
    data: Rows, labels: Array, initial: Array, places: Places, rho: float
) -> tuple[list[tuple], float]:
    """Each order's labels, one-step chances and places; and the mean summed log score."""
    passes, totals = [], []
    for order in data.orders():
        here, seen, rate = places.take(order), np.empty(len(order)), copula.rates(1, len(order))
        chances = initial[order]
        copula.recurse_classes(chances, here, labels[order], seen, here, rate, rho, True)
        passes.append((labels[order], seen, here, rate))
        totals.append(np.log(np.where(labels[order] > 0, seen, 1 - seen)).sum())
    return passes, float(np.mean(totals))


@dataclass(frozen=True, eq=False)
class ClassFit(CurveFit):
    """What ``Copula.fit`` returns for a response that takes two values.

    Attributes
    ----------
    classes : ndarray
        The two values, in rising order.
    rho, rho_x
        The bandwidths of the response and of each covariate that varies.
    prequential : float
        The summed one-step-ahead log probability, averaged over the orders.
    """

    prequential: float
    classes: Array
    trend: Trend
    passes: list[tuple]
    rho: float
    neighbours: Neighbours
    future_rho: float
    asked_at: Any

    @property
    def rho_x(self) -> Array:
        return self.neighbours.rho

    @property
    def attrs(self) -> dict[str, Any]:
        return {
            "rho": float(self.rho),
            "rho_x": str(self.rho_x.tolist()),
            "prequential": self.prequential,
        }

    @property
    def most_kept(self) -> int:
        return self.neighbours.most_kept

    @property
    def _cells(self) -> int:
        return 4 * min(len(self.data), MOST_PLACES) + len(self.at)

    @cached_property
    def at(self) -> Array:
        return self.covariates.places(self.asked_at, self.neighbours.supported)

    @cached_property
    def axes(self) -> Axes:
        return {"probability": ("at",)}, {"at": self.at}

    def probability(self, covariates: Any) -> Array:
        """The chance of the larger class at each row of ``covariates``."""
        rows = self.covariates.as_rows("covariates", covariates)
        points = self.neighbours.places(rows)
        chances = np.tile(starting_chances(self.trend(rows)), (len(self.passes), 1))
        for row, steps in zip(chances, self.passes, strict=True):
            copula.recurse_classes(row, points, *steps, self.rho, False)
        # A chance of zero would be a certainty, which no number of rows can give.
        least = self.neighbours.balanced / (len(self.data) + 2)
        return chances.mean(axis=0).clip(least, 1 - least)

    def logpdf(self, y: Any, covariates: Any = None) -> Array:
        """The log probability of each label."""
        values, rows, shape = paired(self.covariates, y, covariates)
        chance = self.probability(rows)
        is_class = [values == label for label in self.classes]
        return np.select(is_class, np.log([1 - chance, chance]), -np.inf).reshape(shape)[()]

    def cdf(self, y: Any, covariates: Any = None) -> Array:
        """The chance of a label at or below ``y``."""
        values, rows, shape = paired(self.covariates, y, covariates)
        below = [values < label for label in self.classes]
        return np.select(below, [0.0, 1 - self.probability(rows)], 1.0).reshape(shape)[()]

    def sample(self, size: int = 1, covariates: Any = None, random_seed: Any = None) -> Array:
        """Independent labels, of shape (size, rows of ``covariates``)."""
        chance = self.probability(covariates)
        uniforms = np.random.default_rng(random_seed).random((size, len(chance)))
        return self.classes[(uniforms < chance).astype(int)]

    def _simulate(
        self, rng: np.random.Generator, draws: int, last: float, kept: int, limit: bool, jax: bool
    ) -> Future:
        if kept or limit:
            self.neighbours.every_place()
        initial, near, first, owners = self._everywhere
        schedule = Schedule.between(len(self.data), last, kept, COARSE)
        rows = urn(len(self.data), draws, len(schedule.rate), rng)
        labels = rng.random(rows.shape)
        steps = (near, owners[rows], labels)
        if jax:
            from pymc_postbayes.predictives.copula_jax import resample_classes

            chances, labels = resample_classes(initial, *steps, schedule, self.future_rho)
        else:
            chances = np.tile(initial, (draws, 1))
            copula.resample_classes(chances, *steps, *schedule, self.future_rho)
        population = None
        if limit:
            shares = self.neighbours.shares(urn_limit(len(self.data), rows, rng))
            ones = shares * chances[:, : len(first)]
            values = np.tile(self.classes.repeat(len(first)), (draws, 1))
            population = Population(np.hstack([shares - ones, ones]), values, np.tile(first, 2))
        imputed = self.classes[labels[:, :kept].astype(int)]
        return Future(
            {"probability": chances[:, len(first) :]}, imputed, rows[:, :kept], population
        )

    @cached_property
    def _everywhere(self) -> tuple[Array, Array, np.ndarray, np.ndarray]:
        """Chances at the distinct rows and then at ``at``, and those rows' similarity to all.

        Of too many distinct rows, an even selection stands for the rest. The last two items are
        the first row number of each one kept, and which of them stands for each row.
        """
        distinct, first, owners = self.neighbours.distinct
        stride = -(-len(distinct) // MOST_PLACES)
        places, first = np.vstack([distinct[::stride], self.at]), first[::stride]
        near = self.neighbours.similarity(places, first)
        return self.probability(places), np.ascontiguousarray(near.T), first, owners // stride
