"""Starting points near the data, from losses that lead there from anywhere."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pytensor.tensor as pt
from scipy import stats

from pymc_postbayes._data import Array, Sample
from pymc_postbayes._model import Parameters, quick_function
from pymc_postbayes._optimize import (
    DENSE_LIMIT,
    Function,
    Minimum,
    along,
    as_matrix,
    minimize,
    rank,
)
from pymc_postbayes.generalized.objective import TermFunction, combine
from pymc_postbayes.generalized.template import without_draws
from pymc_postbayes.generalized.term import Term
from pymc_postbayes.losses.energy import Energy
from pymc_postbayes.losses.log import LogLoss

Weights = list[Array]


class Pilot:
    """Fits by the likelihood, with outliers weighed down, or else by the energy distance.

    Parameters
    ----------
    parameters, terms
        The model.
    prior
        Minus its log-prior, times whatever weight it should have.
    blocks
        The positions that may move.
    thorough
        Whether to form Hessians and look for leverage, which is too slow among latent effects.
    """

    def __init__(
        self,
        parameters: Parameters,
        terms: Sequence[Term],
        prior: Function,
        blocks: Sequence[np.ndarray],
        thorough: bool = True,
    ) -> None:
        self.thorough = thorough and sum(map(len, blocks)) <= DENSE_LIMIT
        self.parameters, self.prior, self.blocks = parameters, prior, blocks
        self.functions = [_stand_in(parameters, term) for term in terms]
        self.weights = [term.data.weights for term in terms]
        self.robust = [
            isinstance(f.term.loss, LogLoss) and not isinstance(term.loss, LogLoss)
            for f, term in zip(self.functions, terms, strict=True)
        ]

    def objective(self, theta: Array, weights: Weights) -> Function:
        """The pilot's objective, scaled to nats near ``theta``."""
        parts = [
            (nats_per_unit(f, theta), partial(f, tables=None if w is own else f.reweighted(w)))
            for f, w, own in zip(self.functions, weights, self.weights, strict=True)
        ]
        return combine([*parts, (1.0, self.prior)])

    def fits(self) -> list[tuple[Minimum, Weights]]:
        """Distinct fits with the weights behind them, the most robust first."""
        plain = self._fit(Minimum(self.parameters.start, np.inf, None, False), self.weights)
        if not np.isfinite(plain.value):
            names = ", ".join(repr(f.term.name) for f in self.functions)
            raise ValueError(
                f"The prior or the loss of {names} is not finite at the model's initial point. "
                "Give the variables an initval at which model.debug() finds no fault."
            )
        if not all(isinstance(f.term.loss, LogLoss) for f in self.functions):
            for _ in range(2):  # the scale of the loss changes on the way in
                plain = self._fit(plain, self.weights)
        if not any(self.robust):
            if _same(tame := self._without_wild_values(), self.weights):
                return [(plain, self.weights)]
            return [(self._fit(self._fit(plain, tame), tame), tame), (plain, self.weights)]
        found = [self._resist(plain, self.weights)]
        if (near := self._without_leverage(found[0][0])) is not None:
            other = self._resist(plain, near)
            if not _same(other[1], found[0][1]):
                found.append(other)
        found.sort(key=lambda fit: self._trimmed_loss(fit[0].theta))
        return found if _same(found[0][1], self.weights) else [*found, (plain, self.weights)]

    def _fit(self, start: Minimum, weights: Weights, whiten: bool = True) -> Minimum:
        objective = self.objective(start.theta, weights)
        return minimize(
            objective,
            start.theta,
            basis=start.basis,
            blocks=self.blocks,
            whiten=whiten and self.thorough,
            tolerance=1e-4 if whiten else 0.1,
        )

    def _resist(self, fit: Minimum, base: Weights) -> tuple[Minimum, Weights]:
        """Huber's weights, which have one optimum; then rejection of the rows that stay far."""
        weights = self.weights
        for _ in range(30):
            previous = weights
            weights = [
                w / np.sqrt(np.maximum(excess / 4, 1))
                for w, excess in zip(base, self._excess(fit.theta, base), strict=True)
            ]
            moved = [
                np.abs(np.log(a[b > 0] / b[b > 0])).max()
                for a, b in zip(previous, weights, strict=True)
            ]
            if max(moved) < 0.3 and previous is not self.weights:
                break
            fit = self._fit(fit, weights, whiten=False)
        for last in (False, True):
            excesses = self._excess(fit.theta, self.weights)
            weights = [w * (excess < 20) for w, excess in zip(self.weights, excesses, strict=True)]
            fit = self._fit(fit, weights, whiten=last)
        return fit, weights

    def _excess(self, theta: Array, weights: Weights) -> list[Array]:
        """How much worse each row is than the best, in units of a typical row's excess."""
        excesses = []
        for f, w, robust in zip(self.functions, weights, self.robust, strict=True):
            rows = f.rows(theta) if robust else np.zeros_like(w)
            best, typical = Sample(rows, w).quantile([0.1, 0.5])
            # Counts tie, but their log-probabilities have a scale of their own.
            floor = 0.25 if f.term.law and f.term.law.discrete else 1e-13 * abs(best) + 1e-300
            excesses.append(np.minimum((rows - best) / max(typical - best, floor), 1e300))
        return excesses

    def _without_wild_values(self) -> Weights:
        """Weights that drop the values far from the median, where the energy distance stands in."""
        weights = list(self.weights)
        for k, term in enumerate(f.term for f in self.functions):
            if isinstance(term.loss, Energy) and term.law.identical:  # type: ignore[union-attr]
                far = np.abs(term.data.values - term.data.quantile(0.5)) > 6 * term.data.spread()
                weights[k] = weights[k] * ~far.reshape(len(far), -1).any(axis=1)
        return weights

    def _trimmed_loss(self, theta: Array) -> float:
        total = 0.0
        for f in self.functions:
            rows = Sample(f.rows(theta), f.term.data.weights)
            total += rows.weights @ np.minimum(rows.values, rows.quantile(0.75))
        return total

    def _without_leverage(self, fit: Minimum) -> Weights | None:
        """Weights that drop the quarter of rows whose covariates could pull a regression most."""
        if not (self.thorough and fit.converged):
            return None
        weights = list(self.weights)
        for k, f in enumerate(self.functions):
            if self.robust[k] and not f.term.law.identical:  # type: ignore[union-attr]
                reach = Sample(leverage(f, fit), weights[k])
                weights[k] = weights[k] * (reach.values <= reach.quantile(0.75) * (1 + 1e-3))
        return None if _same(weights, self.weights) else weights

    def mislabelled(self, k: int, fit: Minimum) -> np.ndarray | None:
        """The rows of term ``k`` with outlying covariates, if they contradict the other rows.

        A class label cannot be far out, so a bounded loss charges little more for a wrong one
        than for a coin toss. A tenth of such rows at far covariates can then outweigh the rest.
        All the far rows are marked, whatever their labels, so that leaving them out adds no bias.
        """
        function, weights = self.functions[k], self.weights[k]
        for _ in range(2):  # the outliers mask themselves in the first fit's metric
            if not self.robust[k] or (near := self._without_leverage(fit)) is None:
                return None
            fit = self._fit(fit, near)
        reach = Sample(leverage(function, fit), weights)
        median, upper = reach.quantile([0.5, 0.75])
        far = reach.values > median + 4 * (upper - median)
        if not fit.converged or weights @ far < 3:
            return None
        fit = self._fit(fit, [*self.weights[:k], weights * ~far, *self.weights[k + 1 :]])
        steps = np.random.default_rng(0).standard_normal((20, rank(fit.basis)))
        thetas = [fit.theta + along(fit.basis, s * step) for step in steps for s in (1, -1)]
        chance = sum(np.exp(-function.rows(theta)) for theta in thetas) / len(thetas)
        # Against the chance of a typical row, since a count may take many values.
        odds = chance / Sample(chance, weights).quantile(0.5)
        for limit, luck in ((0.2, 0.15), (0.7, 0.35)):  # many are very unlikely, or most unlikely
            wrong = round(weights @ (far & (odds < limit)))
            if stats.binom.sf(wrong - 1, round(weights @ far), luck) < 6e-3:
                return far
        return None


def leverage(function: TermFunction, fit: Minimum) -> Array:
    """How far each row's parameters move, on the scale of their link, within the fit's error."""
    parameters, rows = function.parameters, len(function.term.data.values)
    inputs = [x for x in function.term.inputs if getattr(x, "dtype", "").startswith("float")]
    values = quick_function([parameters.vector], parameters.express(inputs))
    base, squares = values(fit.theta), np.zeros(rows)
    for step in 1e-3 * as_matrix(fit.basis).T:
        for moved, x in zip(values(fit.theta + step), base, strict=True):
            if x.shape[:1] == (rows,):
                squares += (_relative(moved, x) ** 2).reshape(rows, -1).sum(axis=1)
    return np.sqrt(squares)


def nats_per_unit(function: TermFunction, theta: Array) -> float:
    """A rough learning rate: log-likelihoods vary by about a nat from row to row."""
    term = function.term
    if isinstance(term.loss, LogLoss):
        return 1.0
    spread = float(Sample(function.rows(theta), term.data.weights).spread())
    return 0.5 / spread if 1e-300 < spread < np.inf else 1.0


def residuals(parameters: Parameters, term: Term, theta: Array) -> Sample:
    """The data, less each row's fitted centre where the rows have their own."""
    law = term.law
    if law is None or law.identical:
        return term.data
    with term.naming():
        centre = parameters.express(term.on_model(pt.as_tensor(without_draws([law.centre()])[0])))
    fitted = quick_function([parameters.vector], centre)(theta)
    return Sample(term.data.values - fitted, term.data.weights)


def _stand_in(parameters: Parameters, term: Term) -> TermFunction:
    if term.law is None or isinstance(term.loss, LogLoss):
        return TermFunction(parameters, term)
    if not term.loss.normalized:  # type: ignore[union-attr]
        with term.naming():
            loss = term.loss.tuned(term.data, term.law)  # type: ignore[union-attr]
        return TermFunction(parameters, term.rebuilt(loss=loss))
    if term.law.has_density:
        likelihood = TermFunction(parameters, term.rebuilt(loss=LogLoss()))
        if np.isfinite(likelihood(parameters.start)[0]):
            return likelihood
    return TermFunction(parameters, term.rebuilt(loss=Energy().tuned(term.data, term.law)))


def _relative(moved: Array, base: Array) -> Array:
    """The change in a parameter on the scale of its link: logit, log or identity."""
    if (base < 0).any():
        return moved - base
    if (base > 1).any():
        return (moved - base) / base.clip(1e-300)
    # Where a chance has rounded to one, the row is as far out as can be.
    return np.where(base < 1 - 1e-11, (moved - base) / (base * (1 - base)).clip(1e-300), 1.0)


def _same(a: Weights, b: Weights) -> bool:
    return all(map(np.array_equal, a, b))
