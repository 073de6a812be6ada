"""The copula predictive: its settings, and fitting it in the form that the data call for."""

from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from pymc_postbayes._data import Array, as_values
from pymc_postbayes._numerics import copula
from pymc_postbayes._numerics.copula import PUBLISHED_FLOOR, Places
from pymc_postbayes._numerics.margin import Start, robust_sd, spread_ties
from pymc_postbayes._numerics.trend import Trend
from pymc_postbayes.predictives.copula_bandwidth import (
    TUNING_ROWS,
    best_bandwidth,
    best_conditional_bandwidths,
)
from pymc_postbayes.predictives.copula_classes import ClassFit, learn, starting_chances
from pymc_postbayes.predictives.copula_conditional import Neighbours
from pymc_postbayes.predictives.copula_density import DensityFit
from pymc_postbayes.predictives.copula_joint import JointFit, decorrelated
from pymc_postbayes.predictives.copula_recursion import Literal, Tabulated, nodes_for
from pymc_postbayes.predictives.covariates import Covariates
from pymc_postbayes.predictives.ordering import Rows, as_permutations, as_points, unrounded

MOST_QUADRATIC_ROWS = 50_000
_LITERAL_ROWS = 1000
# Future steps are at least this local. A wider kernel can only shift and stretch the fit, by less
# than the data leave uncertain, and nearly Normal data choose the widest.
_FUTURE_RHO = 0.8


@dataclass(frozen=True)
class Copula:
    r"""The Gaussian-copula predictive, for densities, regression and classification.

    .. math:: P_i(y) = (1 - \alpha_i) P_{i-1}(y) + \alpha_i H_\rho(P_{i-1}(y), P_{i-1}(y_i)),
        \qquad \alpha_i = (2 - 1/i) / (i + 1),

    where :math:`H_\rho` is the Gaussian copula's conditional CDF. A table as ``observed`` gives a
    joint density, ``covariates`` a conditional one, and a response with two values a classifier.

    Results hold ``pdf`` and ``cdf`` on ``grid``. With covariates these are also on ``at``, as is
    the conditional mean ``regression``; a classifier has ``probability`` on ``at``.

    Parameters
    ----------
    rho : float or sequence of float, optional
        The bandwidth, between 0 and 1 (narrowest): one for all columns, or one for each, with the
        response before the covariates. Giving it selects the published method as it is. By
        default it maximises the prequential score, the start suits skewed and heavy-tailed data,
        ties and counts are handled, and the posterior is kept from being overconfident.
    grid : array_like, optional
        The values (for a table, the rows) at which to keep the curves. The default covers the
        fit finely enough for the trapezoid rule.
    permutations : int or array_like, default 10
        The number of random orders of the data to average over; 0 keeps the data's order. A
        table gives the orders themselves, one in each row.
    at : array_like, optional
        The covariates at which to keep the curves; by default, 16 places across the data. Places
        far from the data are refused.

    References
    ----------
    Fong, Holmes and Walker (2023), "Martingale posterior distributions".

    Examples
    --------
    >>> result = pb.sample_martingale(observed=velocity, predictive=pb.Copula())
    >>> pb.plot_band(result, "pdf")
    """

    rho: Any = None
    grid: Any = None
    permutations: Any = 10
    at: Any = None

    def __post_init__(self) -> None:
        if self.rho is not None:
            rho = as_values("rho", self.rho)
            if rho.ndim != 1 or not ((rho > 0) & (rho < 1)).all():
                raise ValueError(f"`rho` must lie strictly between 0 and 1; got {self.rho}.")
            object.__setattr__(self, "rho", tuple(rho.tolist()) if len(rho) > 1 else rho.item())
        object.__setattr__(self, "grid", as_points("grid", self.grid))
        object.__setattr__(self, "at", as_points("at", self.at))
        object.__setattr__(self, "permutations", as_permutations(self.permutations))

    def fit(
        self, observed: Any, covariates: Any = None, weights: Any = None
    ) -> DensityFit | JointFit | ClassFit:
        """The predictive after these rows, each repeated as often as ``weights`` says."""
        data = Rows.of("Copula", observed, covariates, weights, self.permutations)
        joint, conditional = data.values.shape[1] > 1, data.covariates.shape[1] > 0
        if joint and conditional:
            raise ValueError(
                "With covariates, Copula takes one column as 'observed'. Fit each response alone, "
                "or pass all columns as 'observed' for their joint density."
            )
        most = int(MOST_QUADRATIC_ROWS / np.sqrt(data.values.shape[1]))
        if (joint or conditional) and len(data) > most:
            raise ValueError(
                "With several columns or covariates, Copula is quadratic in the rows, and takes up "
                f"to {most:,} here; got {len(data):,}. Use a random subset, QuantileFunction or "
                "BayesianBootstrap."
            )
        if self.rho is None:
            least = max(10, 3 * (1 + data.covariates.shape[1])) if joint or conditional else 4
            data.require(least, "Copula")
        given = Covariates.of(data.covariates, self._start)
        if self.at is not None:
            given.as_rows("at", self.at)
        if joint:
            return self._fit_joint(data, given)
        if conditional and len(np.unique(data.values)) == 2:
            return self._fit_classes(data, given)
        return self._fit_density(data, given)

    def _fit_density(self, data: Rows, given: Covariates) -> DensityFit:
        values, lattice = data.values[:, 0], None
        if self.rho is None:
            values, lattice = unrounded(values, "Copula")
        if given.starts:
            trends = self._trends(data, values, labels=False)
            starts = [self._start(values - left_out) for _, left_out in trends]
            candidates = [
                (
                    copula.start(start.scores(values - fitted)[:, None])[0],
                    start.logpdf(values - fitted),
                )
                for start, (_, fitted) in zip(starts, trends, strict=True)
            ]
            best, rho, neighbours = self._tune(data, given, trends, candidates)
            trend, start, values = trends[best][0], starts[best], values - trends[best][1]
            scores = start.scores(values)
            recursion: Literal | Tabulated = Literal.fit(
                scores[:, None], neighbours.observed, data.orders(), np.array([rho]), self._floor
            )
        else:
            trend, start = Trend.flat(given.count), self._start(values)
            scores, neighbours = start.scores(values), Neighbours(given, np.empty(0), False)
            recursion = self._fit_line(data, scores)
        return DensityFit(
            data=data,
            covariates=given,
            prequential=recursion.score + start.logpdf(values).sum() - trend.cost,
            lattice=lattice,
            trend=trend,
            start=start,
            scores=scores,
            recursion=recursion,
            neighbours=neighbours,
            future_rho=float(self._future(recursion.rho[0])),
            asked_grid=self.grid,
            asked_at=self.at,
        )

    def _fit_line(self, data: Rows, scores: Array) -> Literal | Tabulated:
        n = len(data)
        nodes = nodes_for(scores, 2048)
        positions = np.interp(scores, nodes, np.arange(len(nodes)))

        def fit(rho: float, orders: Any) -> Literal | Tabulated:
            if n <= _LITERAL_ROWS:
                return Literal.fit(
                    scores[:, None], Places.nowhere(n), orders, np.array([rho]), self._floor
                )
            return Tabulated.fit(nodes, positions, orders, np.array([rho]))

        if self.rho is not None:
            return fit(self._given(1 + data.covariates.shape[1])[0], data.orders())
        some = list(islice(data.orders(), 2 + 10_000 // n))
        return fit(best_bandwidth(lambda rho: fit(rho, some).score), data.orders())

    def _fit_classes(self, data: Rows, given: Covariates) -> ClassFit:
        if self.grid is not None:
            raise ValueError("'observed' holds two classes, which have no `grid`. Leave it out.")
        if not given.starts:
            raise ValueError("Every column of 'covariates' is constant. Use BayesianBootstrap.")
        classes = np.unique(data.values)
        labels = (data.values[:, 0] == classes[1]).astype(float)
        trends = self._trends(data, labels, labels=True)
        chances = [starting_chances(left_out) for _, left_out in trends]
        best, rho, neighbours = self._tune(
            data, given, trends, [(np.array([labels, c]), None) for c in chances]
        )
        passes, score = learn(data, labels, chances[best], neighbours.observed, rho)
        future = 1.0 if self.rho is None else rho
        return ClassFit(
            data,
            given,
            score - trends[best][0].cost,
            classes,
            trends[best][0],
            passes,
            rho,
            neighbours,
            future,
            self.at,
        )

    def _fit_joint(self, data: Rows, given: Covariates) -> JointFit:
        columns = data.values.T
        if self.rho is None:
            for k, column in enumerate(columns):
                if len(np.unique(column)) <= min(10, len(data) / 2):
                    raise ValueError(
                        f"Column {k} of 'observed' takes {len(np.unique(column))} values, so the "
                        "rows have no joint density. Pass it as a covariate of another column, or "
                        "use BayesianBootstrap."
                    )
            columns = np.array([spread_ties(column) for column in columns])
        starts = [self._start(column) for column in columns]
        scores = np.transpose([s.scores(c) for s, c in zip(starts, columns, strict=True)])
        nowhere, mixing = Places.nowhere(len(data)), np.eye(len(starts))
        at_start = np.sum([s.logpdf(c) for s, c in zip(starts, columns, strict=True)], axis=0)
        if self.rho is None:
            some = [order[:TUNING_ROWS] for order in _without_copies(data, data.values)]
            some = some[: 2 + 1_000_000 // len(some[0]) ** 2]

            def tuned(mixing: Array, scores: Array, gains: Array) -> tuple[Any, ...]:
                def score(rho: float) -> float:
                    return Literal.fit(scores, nowhere, some, np.full(len(starts), rho), 0.0).score

                rho = best_bandwidth(score)
                total = score(rho) + gains[np.array(some)].sum() / len(some)
                return total, np.full(len(starts), rho), mixing, scores, at_start + gains

            candidates = tuned(mixing, scores, np.zeros(len(data))), tuned(*decorrelated(scores))
            _, rho, mixing, scores, at_start = max(candidates, key=lambda found: found[0])
        else:
            rho = self._given(len(starts))
        recursion = Literal.fit(scores, nowhere, data.orders(), rho, self._floor)
        prequential = recursion.score + at_start.sum()
        return JointFit(
            data, given, prequential, starts, mixing, recursion, self._future(rho), self.grid
        )

    def _trends(self, data: Rows, responses: Array, *, labels: bool) -> list[tuple[Trend, Array]]:
        """The trends to choose a start from, each with its left-out predictions."""
        flat = Trend.flat(data.covariates.shape[1]), np.zeros(len(data))
        if self.rho is not None:
            return [flat]
        return [flat, Trend.fit(data.covariates, responses, labels=labels)]

    def _tune(
        self,
        data: Rows,
        given: Covariates,
        trends: list[tuple[Trend, Array]],
        candidates: list[tuple[Array, Any]],
    ) -> tuple[int, float, Neighbours]:
        """Which of the starts scores best, and its bandwidths."""
        if self.rho is not None:
            rho = self._given(1 + given.count)
            return 0, rho[0], Neighbours(given, rho[1:][list(given.starts)], False)
        rows = np.hstack([data.values, data.covariates])
        # Equal rows are natural among a few categories, but copies among continuous covariates.
        continuous = (
            len(np.unique(data.covariates, axis=0)) > 0.6 * len(np.unique(rows, axis=0)) > 6
        )
        orders = _without_copies(data, rows) if continuous else list(data.orders())
        scores = given.scores(given.table)
        found = [
            best_conditional_bandwidths(state, scores, orders, logs) for state, logs in candidates
        ]
        best = int(
            np.argmax(
                [
                    score - trend.cost / len(data)
                    for (_, score), (trend, _) in zip(found, trends, strict=True)
                ]
            )
        )
        rho = found[best][0]
        return best, float(rho[0]), Neighbours(given, rho[1:], True)

    def _start(self, values: Array) -> Start:
        if self.rho is None:
            return Start.suited(values)
        if values.std() > 25 * robust_sd(values) and len(np.unique(values)) > len(values) / 2:
            raise ValueError(
                "Wild values make a column's sd many times its typical spread, and the Normal "
                "start that goes with a given `rho` cannot fit that. Leave `rho` out."
            )
        return Start.normal(values)

    def _given(self, columns: int) -> Array:
        if np.size(self.rho) not in (1, columns):
            raise ValueError(
                f"`rho` has {len(self.rho)} entries for {columns} columns. Pass one for all, or "
                "one for each, with the response before the covariates."
            )
        return np.full(columns, self.rho)

    @property
    def _floor(self) -> float:
        return 0.0 if self.rho is None else PUBLISHED_FLOOR

    def _future(self, rho: Any) -> Any:
        return np.maximum(rho, _FUTURE_RHO) if self.rho is None else rho


def _without_copies(data: Rows, rows: Array) -> list[np.ndarray]:
    """The orders, with one of each set of equal rows: copies reward a vanishing bandwidth."""
    first = np.zeros(len(rows), bool)
    first[np.unique(rows, axis=0, return_index=True)[1]] = True
    return [order[first[order]] for order in data.orders()]
