"""The quantile predictive: its settings, and fitting it."""

from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from pymc_postbayes._data import Array
from pymc_postbayes._numerics import quantile
from pymc_postbayes._numerics.margin import Start, robust_sd
from pymc_postbayes._numerics.quantile import LEVELS
from pymc_postbayes.predictives.covariates import Covariates
from pymc_postbayes.predictives.ordering import Rows, as_permutations, as_points, unrounded
from pymc_postbayes.predictives.quantile_fit import Lines, QuantileFit, design_of

_BANDWIDTH = 0.25
_TUNING_ROWS = 5000


@dataclass(frozen=True)
class QuantileFunction:
    r"""The quantile martingale posterior, and linear quantile regression at all levels at once.

    .. math:: Q_i(u) = Q_{i-1}(u) + \frac{a(u)}{i + 1} \{u - H_{\rho_i}(u, V_i)\},
        \qquad \rho_i^2 = 1 - c / \sqrt{i},

    where :math:`H` is the Gaussian copula's conditional CDF and :math:`V_i` the level of the new
    value. Each draw is sorted, so its quantiles never cross.

    Results hold ``quantile`` on ``level``. With covariates that is also on ``at``, and ``beta``
    holds the coefficients, intercept first, on ``coefficient`` and ``level``.

    Parameters
    ----------
    levels : array_like, optional
        The levels to keep, from 0.005 to 0.995; by default all 199 in steps of 0.005.
    rate : float, optional
        One rate :math:`a` for all levels, in the units of ``observed``: the published method,
        which is overconfident away from the median. By default the fit is the smoothed sample
        quantiles, and each level's rate is the quantile density there.
    bandwidth : float, optional
        :math:`c`, between 0 and 1. The default is 0.25 or, with a given ``rate``, the best by
        the prequential score.
    permutations : int or array_like, default 10
        As for :class:`Copula`. Without a given ``rate``, only ``prequential`` depends on it.
    at : array_like, optional
        The covariates at which to keep the quantiles; by default, 16 places across the data.

    References
    ----------
    Fong and Yiu (2024), "Bayesian quantile estimation and regression with martingale posteriors".

    Examples
    --------
    >>> predictive = pb.QuantileFunction(levels=[0.1, 0.5, 0.9])
    >>> result = pb.sample_martingale(observed=food, covariates=income, predictive=predictive)
    >>> pb.plot_band(result)
    """

    levels: Any = None
    rate: float | None = None
    bandwidth: float | None = None
    permutations: Any = 10
    at: Any = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "levels", as_points("levels", self.levels))
        object.__setattr__(self, "at", as_points("at", self.at))
        object.__setattr__(self, "permutations", as_permutations(self.permutations))
        levels = np.array(self.levels or LEVELS)
        if levels.ndim != 1 or np.abs(levels - 0.5).max() > 0.495 + 1e-7:
            raise ValueError(
                "`levels` must be a vector of numbers from 0.005 to 0.995. For a quantile further "
                "out, use Copula or BayesianBootstrap with `statistics`."
            )
        if self.rate is not None and not 0 < self.rate < np.inf:
            raise ValueError(f"`rate` must be a positive number, or left out; got {self.rate}.")
        if self.bandwidth is not None and not 0 < self.bandwidth < 1:
            raise ValueError(f"`bandwidth` must lie between 0 and 1; got {self.bandwidth}.")

    def fit(self, observed: Any, covariates: Any = None, weights: Any = None) -> QuantileFit:
        """The predictive after these rows, each repeated as often as ``weights`` says."""
        data = Rows.of("QuantileFunction", observed, covariates, weights, self.permutations)
        if data.values.shape[1] > 1:
            raise ValueError("QuantileFunction takes one column as 'observed'. Use Copula.")
        given = Covariates.of(data.covariates)
        design = design_of(given, given.table)
        columns = design.shape[1]
        data.require(10 * columns if self.rate is None else columns + 1, "QuantileFunction")
        if np.linalg.matrix_rank(design.T @ design, rtol=1e-10) < columns:
            raise ValueError(
                "The columns of 'covariates' are collinear, with each other or with the intercept "
                "that QuantileFunction adds. Drop one, such as the first of a full set of dummies."
            )
        if self.at is not None:
            given.as_rows("at", self.at)
        values, lattice, score = data.values[:, 0], None, None
        if self.rate is None:
            values, lattice = unrounded(values, "QuantileFunction")
            if lattice is not None and columns > 1:
                raise ValueError(
                    "'observed' holds counts or scores, whose quantiles are steps and not lines in "
                    "the covariates. Use Copula, or a model."
                )
            leverage = (np.linalg.qr(design)[0] ** 2).sum(axis=1)
            if leverage.max() > 0.8:
                raise ValueError(
                    f"Row {data.source[leverage.argmax()]} of 'covariates' lies so far from the "
                    "others that it alone would set a slope. Drop it, transform the covariate, or "
                    "use Copula."
                )
            linear = Start(float(np.median(values)), robust_sd(values))
            start = Start.suited(values) if columns == 1 else linear
            lines = Lines.by_level(design, start.scores(values), self.bandwidth or _BANDWIDTH)
        else:
            start = Start.normal(values)
            lines, score = self._published(
                data, design, start.scores(values), self.rate / start.scale
            )
            score -= len(data) * np.log(start.scale)
        levels = np.array(self.levels or LEVELS)
        return QuantileFit(data, given, lattice, values, start, lines, levels, self.at, score)

    def _published(
        self, data: Rows, design: Array, scores: Array, rate: float
    ) -> tuple[Lines, float]:
        initial = np.zeros((design.shape[1], len(LEVELS)))
        if len(initial) == 1:
            initial[0] = scores.min() + LEVELS * np.ptp(scores)
        else:
            low, high = np.quantile(scores, [0.25, 0.75])
            initial[0] = low + (LEVELS - 0.25) * 2 * (high - low)

        def run(bandwidth: float, orders: Any) -> tuple[Array, float]:
            betas, totals = [], []
            for order in orders:
                betas.append(initial.copy())
                totals.append(
                    quantile.fit(betas[-1], design[order], scores[order], rate, bandwidth)
                )
            return np.mean(betas, axis=0), float(np.mean(totals))

        bandwidth = self.bandwidth
        if bandwidth is None:
            some = [
                order[:_TUNING_ROWS] for order in islice(data.orders(), 2 + 10_000 // len(data))
            ]
            bandwidth = max((k / 20 for k in range(1, 20)), key=lambda c: run(c, some)[1])
        beta, score = run(bandwidth, data.orders())
        return Lines(beta, np.full(len(LEVELS), rate), np.eye(len(beta)), bandwidth), score
