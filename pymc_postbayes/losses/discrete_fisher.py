"""The discrete Fisher divergence, for mass functions known only up to a constant."""

from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.custom import CustomDistRV
from pytensor.tensor import TensorVariable

from pymc_postbayes._data import Sample, as_values
from pymc_postbayes._numerics.sorting import merge_rows
from pymc_postbayes.losses.base import Loss, LossGraph
from pymc_postbayes.losses.law import Law


@dataclass(frozen=True)
class DiscreteFisher(Loss):
    """``D = mean of the sum over columns of (p(x-) / p(x))^2 - 2 p(x) / p(x+)``.

    x- and x+ are the row x with one column moved one state down and up. Only ratios of masses
    appear, so p needs no normalising constant. Finite sets of states wrap around; for counts, the
    state below zero has no mass. It is a sum over rows, so regressions work. It is not robust.

    Parameters
    ----------
    states
        For a ``CustomDist`` on a finite set: the number of states from zero up, or the evenly
        spaced states themselves. By default, data that hold only 0 and 1, or only -1 and 1, have
        those two states, and other data are counts.

    References
    ----------
    Matsubara, Knoblauch, Briol and Oates (2024), Generalized Bayesian inference for discrete
    intractable likelihood.
    """

    states: int | tuple[float, ...] | None = None

    bounded: ClassVar[bool] = True  # flat towards wide laws, whose scores vanish
    normalized: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if self.states is None:
            return
        listed = range(self.states) if isinstance(self.states, Integral) else self.states
        states = np.unique(as_values("states", listed))
        if len(states) < 2 or np.ptp(np.diff(states)) > 0:
            raise ValueError(f"states must be two or more, evenly spaced, but are {self.states!r}.")
        object.__setattr__(self, "states", tuple(states.tolist()))

    def tuned(self, residuals: Sample, law: Law) -> Self:
        if self.states is None and isinstance(law.family, CustomDistRV):
            for pair in ((0, 1), (-1, 1)):
                if np.isin(law.data.values, pair).all():
                    return replace(self, states=pair)
        return self

    def tabulate(self, data: Sample, law: Law) -> tuple[np.ndarray, ...]:
        values = data.values
        wrong = values % 1 != 0 if self.states is None else ~np.isin(values, self.states)
        if wrong.any():
            raise ValueError(
                f"it holds {values[wrong][0]:g} in row {np.argwhere(wrong)[0, 0]}, which is not "
                f"{'a whole number' if self.states is None else 'one of the states'}. "
                "For continuous data, use KSD."
            )
        if law.identical:
            return merge_rows(values, data.weights)
        return values, data.weights

    def graph(self, law: Law, *tables: TensorVariable) -> LossGraph:
        if not (law.discrete or isinstance(law.family, CustomDistRV)):
            raise ValueError("DiscreteFisher needs a discrete distribution. Use KSD.")
        values, weights = tables[:2]
        down, up, has_below = self._neighbours(law, values)
        columns = law.columns or 1
        if law.columns:
            here, moved = values[:, None], np.eye(columns, dtype=bool)
            changed = [pt.switch(moved, x[:, None], here) for x in (down, up)]
            points = pt.concatenate([here, *changed], axis=1)
        else:
            points, has_below = pt.stack([values, down, up], axis=1), has_below[:, None]
        if law.identical:  # users' functions expect a plain table of rows
            flat = points.reshape((-1, columns)) if law.columns else points.ravel()
            logs = law.logp(flat).reshape((-1, 2 * columns + 1))
        else:
            logs = law.logp(points)

        log_here, log_down, log_up = logs[:, :1], logs[:, 1 : columns + 1], logs[:, columns + 1 :]
        # Where the support ends without wrapping, the last state has no second term.
        rise = pt.exp(pt.switch(pt.isinf(log_up), -np.inf, log_here - log_up))
        rows = (has_below * pt.exp(2 * (log_down - log_here)) - 2 * rise).sum(axis=1)
        total = (weights * rows).sum()
        return LossGraph(total, rows[tables[2]] if law.identical else rows, not law.identical)

    def _neighbours(self, law: Law, values: TensorVariable) -> tuple[TensorVariable, ...]:
        """The state below each value and the one above, and whether the one below exists."""
        first, last, step = self._range(law)
        if last is None:
            has_below = values > first
            return pt.switch(has_below, values - 1, values), values + 1, has_below
        down = pt.switch(values > first, values - step, last)
        return down, pt.switch(values < last, values + step, first), pt.ones_like(values)

    def _range(self, law: Law) -> tuple[Any, Any, float]:
        """The first state, the last one if there is any, and the step between them."""
        family = law.family
        if isinstance(self.states, tuple):
            return self.states[0], self.states[-1], self.states[1] - self.states[0]
        if isinstance(family, pm.Bernoulli):
            return 0, 1, 1
        if isinstance(family, pm.Categorical):
            return 0, law.params[0].shape[-1] - 1, 1
        if isinstance(family, pm.Binomial | pm.BetaBinomial):
            return 0, law.params[0], 1
        if family.ndim_supp and not isinstance(family, CustomDistRV):
            raise ValueError("its columns cannot move one at a time. Use MMD or LogLoss.")
        return (0 if law.data.values.min() >= 0 else -np.inf), None, 1
