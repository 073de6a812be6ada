"""The fitted copula for the joint density of several columns."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special, stats
from scipy.optimize.elementwise import find_root

from pymc_postbayes._data import Array, as_values
from pymc_postbayes._numerics import copula
from pymc_postbayes._numerics.copula import Places
from pymc_postbayes._numerics.margin import Start, robust_sd
from pymc_postbayes._numerics.schedule import COARSE, Schedule
from pymc_postbayes._numerics.trend import Trend
from pymc_postbayes.predictives.base import Axes, Future, Population
from pymc_postbayes.predictives.copula_recursion import Literal
from pymc_postbayes.predictives.curves import CurveFit

MOST_POPULATION_COLUMNS = 4


def decorrelated(scores: Array) -> tuple[Array, Array, Array]:
    """Take from each column its trend in those before it, and standardise what is left.

    Returns the triangular matrix that does so, the rows' own left-out results, and what each row
    gains in log density from starting there.
    """
    mixing, residuals, cost = np.eye(scores.shape[1]), scores.copy(), 0.0
    for k in range(1, len(mixing)):
        trend, left_out = Trend.fit(scores[:, :k], scores[:, k])
        mixing[k, :k], cost = -trend.slopes, cost + trend.cost
        residuals[:, k] -= left_out - trend(np.zeros(k))
    scales = np.append(1, np.sqrt(np.mean(residuals[:, 1:] ** 2, axis=0)))
    if scales.min() < 1e-3:
        raise ValueError(
            f"Column {scales.argmin()} of 'observed' follows exactly from those before it, so the "
            "rows have no joint density. Leave it out."
        )
    mixing, residuals = mixing / scales[:, None], residuals / scales
    return mixing, residuals, _gains(mixing, scores, residuals) - cost / len(scores)


def _gains(mixing: Array, scores: Array, mixed: Array) -> Array:
    return (scores**2 - mixed**2).sum(axis=1) / 2 + np.log(np.diag(mixing)).sum()


@dataclass(frozen=True, eq=False)
class JointFit(CurveFit):
    """What ``Copula.fit`` returns for a table.

    Attributes
    ----------
    rho : ndarray
        The bandwidth of each column.
    prequential : float
        The summed one-step-ahead log score in the data's units, averaged over the orders.
    """

    prequential: float
    starts: list[Start]
    mixing: Array  # turns the columns' own scores into those that the recursion starts from
    recursion: Literal
    future_rho: Array
    asked_grid: Any
    most_kept = 20_000  # each imputed row reweighs thousands of atoms

    @property
    def rho(self) -> Array:
        return self.recursion.rho

    @property
    def attrs(self) -> dict[str, Any]:
        return {"rho": str(self.rho.tolist()), "prequential": float(self.prequential)}

    @property
    def _cells(self) -> int:
        return 3 * len(self.starts) * (len(self.grid) + 2560)

    @cached_property
    def grid(self) -> Array:
        """The rows asked for; else a 32 by 32 mesh, or past two columns up to 200 of the data."""
        if self.asked_grid is not None:
            return self._rows("grid", self.asked_grid)
        if len(self.starts) > 2:
            distinct = np.unique(self.data.values, axis=0)
            return distinct[:: -(-len(distinct) // 200)]
        axes = []
        for start, column in zip(self.starts, self.data.values.T, strict=True):
            ends, middle = start.values(np.array([-4.0, 4.0])), np.median(column)
            reach = 30 * robust_sd(column)  # a wild value must not stretch the mesh
            axes.append(
                start.between(max(ends[0], middle - reach), min(ends[1], middle + reach), 32)
            )
        return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, 2)

    @cached_property
    def axes(self) -> Axes:
        dims = {"pdf": ("grid",), "cdf": ("grid", "column")}
        return dims, {"grid": self.grid, "column": np.arange(len(self.starts))}

    def logpdf(self, y: Any, covariates: Any = None) -> Array:
        """The joint log density of each row, in the data's units."""
        rows = self._rows("y", y, covariates)
        logs = np.log(self._state(self._scores(rows))[:, 2]).sum(axis=0) + self._start_logpdf(rows)
        return logs.reshape(np.shape(y)[:-1])[()]

    def cdf(self, y: Any, covariates: Any = None) -> Array:
        """Each column's CDF given the columns before it: Rosenblatt's transform of each row."""
        state = self._state(self._scores(self._rows("y", y, covariates)))
        return state[:, 0].T.clip(0, 1).reshape(np.shape(y))

    def sample(self, size: int = 1, covariates: Any = None, random_seed: Any = None) -> Array:
        """Independent rows, of shape (size, columns)."""
        self.covariates.as_rows("covariates", covariates)
        rng = np.random.default_rng(random_seed)
        scores = rng.standard_normal((size, len(self.starts)))
        orders = rng.integers(len(self.recursion.rows), size=size)
        for order in np.unique(orders):
            scores[orders == order] = self._invert(order, scores[orders == order])
        return self._values(scores)

    def _simulate(
        self, rng: np.random.Generator, draws: int, last: float, kept: int, limit: bool, jax: bool
    ) -> Future:
        size, columns = len(self.grid), len(self.starts)
        schedule = Schedule.between(len(self.data), last, kept, COARSE)
        scores = rng.standard_normal((draws, len(schedule.rate), columns))
        initial, imputed = self._on_grid, np.empty((draws, 0, columns))
        if kept or limit:
            values, on_atoms = self._atoms
            initial = np.concatenate([initial, on_atoms], axis=-1)
        if jax and not kept:
            from pymc_postbayes.predictives.copula_jax import resample_densities

            steps = (np.zeros(scores.shape[:2], int), scores, schedule, self.future_rho)
            states = resample_densities(initial[None], np.ones((1, 1)), *steps)[:, 0]
        else:
            states, picks = np.repeat(initial[None], draws, axis=0), rng.random((draws, kept))
            rate = schedule.rate * schedule.boost
            chosen = copula.resample_columns(states, scores, rate, self.future_rho, picks, size)
            imputed = values[chosen] if kept else imputed
        ratios = states[:, :, 2].prod(axis=1)
        curves = {
            "pdf": ratios[:, :size] * np.exp(self._start_logpdf(self.grid)),
            "cdf": states[:, :, 0, :size].swapaxes(1, 2).clip(0, 1),
        }
        population = None
        if limit:
            weights = ratios[:, size:] / ratios[:, size:].sum(axis=1, keepdims=True)
            population = Population(weights, np.broadcast_to(values, (draws, *values.shape)))
        return Future(curves, imputed, np.zeros((draws, kept), int), population)

    @cached_property
    def _on_grid(self) -> Array:
        return self._state(self._scores(self.grid))

    @cached_property
    def _atoms(self) -> tuple[Array, Array]:
        """Quasi-random rows from the fit, whose density ratios will be their weights in a draw."""
        columns, orders = len(self.starts), len(self.recursion.rows)
        if columns > MOST_POPULATION_COLUMNS:
            raise ValueError(
                f"Copula gives statistics and parameters for up to {MOST_POPULATION_COLUMNS} "
                f"columns, and 'observed' has {columns}: past that, a few rows would carry a whole "
                "draw. Use BayesianBootstrap, or ask for the density alone."
            )
        power = max(int(np.ceil(np.log2(512 * columns / orders))), 5)
        uniforms = (stats.qmc.Sobol(columns, rng=k).random_base2(power) for k in range(orders))
        scores = np.vstack([self._invert(k, special.ndtri(u)) for k, u in enumerate(uniforms)])
        state = self._state(scores)
        state[:, 2] = 1
        return self._values(scores), state

    def _invert(self, order: int, probits: Array) -> Array:
        """The scores at which one order's conditional CDFs have these probits, column by column."""

        def excess(score: Array, target: Array, *earlier: Array) -> Array:
            scores, found = np.stack([*earlier, score], axis=1), np.empty(len(score))
            copula.read(
                self.recursion.replay(order, scores, Places.nowhere(len(score)))[-1], 0, found
            )
            return found - target

        solved: list[Array] = []
        for target in probits.T:
            root = find_root(excess, (-20, 20), args=(target, *solved), tolerances={"xatol": 1e-5})
            # Beyond a floored tail there is no root, and the start's own score serves.
            solved.append(np.where(root.success, root.x, target))
        return np.stack(solved, axis=1)

    def _rows(self, name: str, given: Any, covariates: Any = None) -> Array:
        self.covariates.as_rows("covariates", covariates)
        rows = as_values(name, given)
        if rows.shape[-1] != len(self.starts):
            raise ValueError(
                f"`{name}` has the shape {rows.shape}, but 'observed' has {len(self.starts)} "
                "columns. Pass rows with a value for each."
            )
        return rows.reshape(-1, len(self.starts))

    def _state(self, scores: Array) -> Array:
        return self.recursion.state(scores, Places.nowhere(len(scores)))

    def _margins(self, rows: Array) -> Array:
        return np.stack([s.scores(c) for s, c in zip(self.starts, rows.T, strict=True)], axis=1)

    def _scores(self, rows: Array) -> Array:
        return self._margins(rows) @ self.mixing.T

    def _values(self, scores: Array) -> Array:
        columns = np.linalg.solve(self.mixing, scores.T)
        return np.stack([s.values(c) for s, c in zip(self.starts, columns, strict=True)], axis=1)

    def _start_logpdf(self, rows: Array) -> Array:
        apart = np.sum([s.logpdf(c) for s, c in zip(self.starts, rows.T, strict=True)], axis=0)
        return apart + _gains(self.mixing, self._margins(rows), self._scores(rows))
