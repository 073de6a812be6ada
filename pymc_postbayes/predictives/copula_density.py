"""The fitted copula for the density of one column, with or without covariates."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pymc_postbayes._data import Array
from pymc_postbayes._numerics import copula_blocks
from pymc_postbayes._numerics.margin import Start
from pymc_postbayes._numerics.schedule import COARSE, FINE, Schedule, urn, urn_limit
from pymc_postbayes._numerics.trend import Trend
from pymc_postbayes.predictives.base import Axes, Future, Population
from pymc_postbayes.predictives.column import (
    TAIL,
    as_grid,
    atoms,
    lattice_grid,
    place_atoms,
    resolved,
)
from pymc_postbayes.predictives.copula_conditional import MOST_PLACES, Neighbours
from pymc_postbayes.predictives.copula_recursion import Literal, Tabulated, nodes_for
from pymc_postbayes.predictives.curves import ColumnFit


@dataclass(frozen=True, eq=False)
class DensityFit(ColumnFit):
    """What ``Copula.fit`` returns for a continuous or count response.

    Attributes
    ----------
    rho : float
        The response's bandwidth.
    rho_x : ndarray
        The bandwidth of each covariate that varies.
    prequential : float
        The summed one-step-ahead log score in the data's units, averaged over the orders.
    """

    prequential: float
    trend: Trend
    start: Start  # of the response less its trend
    scores: Array
    recursion: Literal | Tabulated
    neighbours: Neighbours
    future_rho: float
    asked_grid: Any
    asked_at: Any

    @property
    def rho(self) -> float:
        return float(self.recursion.rho[0])

    @property
    def rho_x(self) -> Array:
        return self.neighbours.rho

    @property
    def attrs(self) -> dict[str, Any]:
        chosen = {"rho": self.rho, "prequential": float(self.prequential)}
        return chosen | ({"rho_x": str(self.rho_x.tolist())} if len(self.rho_x) else {})

    @property
    def most_kept(self) -> int:
        return self.neighbours.most_kept

    @property
    def _cells(self) -> int:
        places = min(len(self.neighbours.distinct[0]), MOST_PLACES)
        return 3 * (len(self.at) * (len(self._nodes) + len(self.grid)) + 64 * places)

    @cached_property
    def at(self) -> Array:
        return self.covariates.places(self.asked_at, self.neighbours.supported)

    @cached_property
    def grid(self) -> Array:
        if self.asked_grid is not None:
            return as_grid(self.asked_grid)
        probits = np.tile(np.linspace(-TAIL, TAIL, 120), (len(self.at), 1))
        pooled = np.sort(self._quantiles(self._at_nodes, self.at, probits), axis=None)
        if self.covariates.count:
            grid = np.unique(np.append(pooled[:: len(self.at)], pooled[-1]))
        else:
            grid = self.start.between(pooled[0], pooled[-1], 200)
        if self.lattice is not None:
            return lattice_grid(self.lattice, grid)

        def curves(values: Array) -> tuple[Array, Array]:
            residuals = self._residuals(values)
            states = self._states(self.start.scores(residuals), self.at)
            return states[:, 2] * np.exp(self.start.logpdf(residuals)), states[:, 0]

        return resolved(grid, curves)

    @cached_property
    def axes(self) -> Axes:
        if not self.covariates.count:
            return {"pdf": ("grid",), "cdf": ("grid",)}, {"grid": self.grid}
        dims = {"pdf": ("at", "grid"), "cdf": ("at", "grid"), "regression": ("at",)}
        return dims, {"at": self.at, "grid": self.grid}

    def _simulate(
        self, rng: np.random.Generator, draws: int, last: float, kept: int, limit: bool, jax: bool
    ) -> Future:
        n, conditional = len(self.data), self.covariates.count > 0
        everywhere = conditional and (kept > 0 or limit)
        schedule = Schedule.between(n, last, kept, COARSE if everywhere else FINE)
        rows = urn(n if conditional else 1, draws, len(schedule.rate), rng)
        steps = (rows, rng.standard_normal(rows.shape), schedule, jax)

        points = self._points(self.grid)
        initial = self._at_points
        if conditional or kept or limit:
            initial = np.concatenate([self._at_nodes, initial], axis=-1)
        states, positions = self._continue(initial, self._near, 0 if conditional else kept, *steps)
        on_grid = states[..., -len(points) :] if conditional else states[:, 0, :, -len(points) :]
        density = on_grid[..., 2, :] * np.exp(self.start.logpdf(self._residuals(points)))
        curves = self._curves(density, on_grid[..., 0, :])
        if not conditional:
            values = self._values(
                np.interp(positions, np.arange(len(self._nodes)), self._nodes), 0.0
            )
            population = self._limit(states) if limit else None
            return Future(curves, values, rows[:, :kept], population)

        scores = self._scores(states, np.tile(atoms(1)[0], (len(self.at), 1)))
        means = self._values(scores, self.trend(self.at)[:, None])
        curves["regression"] = means @ atoms(1)[1]
        if not everywhere:
            return Future(curves, positions, rows[:, :0], None)
        return Future(curves, *self._population(rng, kept, limit, *steps))

    def _limit(self, states: Array) -> Population:
        probits, weights = atoms(len(self.data))
        values = self._values(self._scores(states, probits[None]), 0.0)[:, 0]
        return Population(np.broadcast_to(weights, values.shape), values)

    def _population(
        self, rng: np.random.Generator, kept: int, limit: bool, rows: np.ndarray, *steps: Any
    ) -> tuple[Array, np.ndarray, Population | None]:
        """Follow the conditional law at every distinct row of covariates, on the same steps."""
        nodes, initial, near = self._everywhere
        states, positions = self._continue(initial, near, kept, rows, *steps)
        trend = self.trend(self.covariates.table)
        imputed = self._values(
            np.interp(positions, np.arange(len(nodes)), nodes), trend[rows[:, :kept]]
        )
        if not limit:
            return imputed, rows[:, :kept], None
        probits = place_atoms(len(initial))
        values = self._values(
            copula_blocks.quantiles(states, nodes, probits),
            trend[self.neighbours.distinct[1], None],
        )
        shares = self.neighbours.shares(urn_limit(len(self.data), rows, rng))
        count = probits.shape[1]
        population = Population(
            shares.repeat(count, axis=1) / count,
            values.reshape(len(rows), -1),
            self.neighbours.distinct[1].repeat(count),
        )
        return imputed, rows[:, :kept], population

    def _continue(
        self,
        initial: Array,
        near: Array,
        kept: int,
        rows: np.ndarray,
        scores: Array,
        schedule: Schedule,
        jax: bool,
    ) -> tuple[Array, Array]:
        """The final states, (draws, places, 3, points), and where the kept values fell."""
        positions = np.empty((len(rows), kept))
        if jax and not kept:
            from pymc_postbayes.predictives.copula_jax import resample_densities

            rho = np.array([self.future_rho])
            states = resample_densities(
                initial[:, None], near, rows, scores[..., None], schedule, rho
            )
            return np.array(states[:, :, 0], order="C"), positions
        states = np.repeat(initial[None], len(rows), axis=0)
        table = copula_blocks.table(self.future_rho, copula_blocks.RESAMPLING_BLOCK)
        owners = self.neighbours.distinct[2]
        ordered = initial.shape[-1] if self.covariates.count else len(self._nodes)
        copula_blocks.resample(
            states, table, near, rows, scores, *schedule, positions, owners, ordered
        )
        return states, positions

    def _law(self, values: Array, rows: Array) -> tuple[Array, Array]:
        values = values - self.trend(rows)
        scores = self.start.scores(values)[:, None]
        lower, _, ratio = self.recursion.state(scores, self.neighbours.places(rows))[0]
        return np.log(ratio) + self.start.logpdf(values), lower.clip(0, 1)

    def _draw(self, rng: np.random.Generator, size: int, rows: Array) -> Array:
        probits = rng.standard_normal((len(rows), size))
        return self._quantiles(self._states(self._nodes, rows), rows, probits).T

    def _states(self, scores: Array, rows: Array) -> Array:
        """The fitted law, (rows, 3, points), at scores for each row of covariates or for all."""
        scores = np.broadcast_to(scores, (len(rows), scores.shape[-1]))
        places = self.neighbours.places(rows).take(np.arange(len(rows)).repeat(scores.shape[1]))
        state = self.recursion.state(scores.reshape(-1, 1), places)
        return np.ascontiguousarray(state.reshape(3, len(rows), -1).swapaxes(0, 1))

    def _scores(self, states: Array, probits: Array) -> Array:
        return copula_blocks.quantiles(states, self._nodes, probits)

    def _quantiles(self, states: Array, rows: Array, probits: Array) -> Array:
        return self.start.values(self._scores(states[None], probits)[0]) + self.trend(rows)[:, None]

    def _values(self, scores: Array, trend: Array | float) -> Array:
        return self._rounded(self.start.values(scores) + trend)

    def _residuals(self, values: Array) -> Array:
        """The values less the trend at each of ``at``."""
        return values - self.trend(self.at)[:, None]

    @cached_property
    def _nodes(self) -> Array:
        return nodes_for(self.scores, 128 if self.covariates.count else 256)

    @cached_property
    def _at_nodes(self) -> Array:
        return self._states(self._nodes, self.at)

    @cached_property
    def _at_points(self) -> Array:
        return self._states(self.start.scores(self._residuals(self._points(self.grid))), self.at)

    @cached_property
    def _near(self) -> Array:
        return self.neighbours.similarity(self.at)

    @cached_property
    def _everywhere(self) -> tuple[Array, Array, Array]:
        nodes, places = nodes_for(self.scores, 64), self.neighbours.every_place()
        return nodes, self._states(nodes, places), self.neighbours.similarity(places)
