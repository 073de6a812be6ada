"""A model's prior and losses, evaluated at many parameter vectors at once."""

from collections.abc import Iterator, Sequence
from copy import copy
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_postbayes._batched import Batched
from pymc_postbayes._data import Array, Sample
from pymc_postbayes._gradient import mended, stabilized, with_gradient
from pymc_postbayes._model import Parameters
from pymc_postbayes.generalized.term import Term

_CELLS_IN_A_BATCH = 2**16  # few enough for the processor's cache
_ATOMS = 64


class OverDraws:
    """Graphs of the parameter vector, as a function of a stack of vectors.

    Parameters
    ----------
    vector, outputs, others
        The symbolic vector, the graphs, and their further inputs, which all draws share.
    cells
        About the size of the largest array that one draw needs.
    """

    def __init__(
        self,
        vector: TensorVariable,
        outputs: Sequence[TensorVariable],
        others: Sequence[TensorVariable] = (),
        *,
        cells: int,
    ) -> None:
        self.vector, self.outputs, self.others = vector, list(outputs), list(others)
        self.batch = max(1, _CELLS_IN_A_BATCH // max(cells, 1))
        self._by_shapes: dict[Any, Any] = {}

    def __call__(self, thetas: Array, *others: Any) -> list[np.ndarray]:
        parts = [values for _, values in self.batches(thetas, *others)]
        return [np.concatenate(output) for output in zip(*parts, strict=True)]

    def batches(self, thetas: Array, *others: Any) -> Iterator[tuple[slice, list[np.ndarray]]]:
        """The outputs for a few draws at a time, with the draws' positions."""
        for start in range(0, len(thetas), self.batch):
            some = thetas[start : start + self.batch]
            yield slice(start, start + len(some)), self._evaluate(some, others)

    def _evaluate(self, thetas: Array, others: Sequence[Any]) -> list[np.ndarray]:
        if (key := tuple(map(np.shape, others))) not in self._by_shapes:
            inputs = [self.vector, *self.others]
            self._by_shapes = dict(list(self._by_shapes.items())[-3:])
            build = partial(Batched, inputs, trials=[thetas[0], *others], shared=len(others))
            has_gradient = [x.ndim for x in self.outputs] == [0, 1]
            self._by_shapes[key] = (
                mended(build, self.outputs) if has_gradient else build(self.outputs)
            )
        return self._by_shapes[key](thetas, *others)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_by_shapes": {}}


class Target:
    """The density ``prior * exp(-loss)`` of a model, over its unconstrained parameters.

    The loss is the sum over the terms, each at its rate and with its adjustment. Methods take a
    stack of parameter vectors and give one result for each.
    """

    def __init__(self, parameters: Parameters, terms: Sequence[Term]) -> None:
        self.parameters, self.terms = parameters, list(terms)
        self.weights = [term.data.weights for term in self.terms]
        self.rates = np.array([term.rate for term in self.terms])
        self._functions: dict[Any, OverDraws] = {}  # shared with every changed copy

    @cached_property
    def _tables(self) -> list[tuple[np.ndarray, ...]]:
        return [term.tabulate() for term in self.terms]

    def changed(self, *, weights: Sequence[Array] | None = None, rates: Any = None) -> Self:
        """The same target with other frequencies or rates, one entry for each term."""
        other = copy(self)
        if weights is not None:
            other.weights = list(weights)
            other._tables = [
                term.tabulate(Sample(term.data.values, new))
                for term, new in zip(self.terms, weights, strict=True)
            ]
        if rates is not None:
            other.rates = np.asarray(rates, dtype=float)
        return other

    def log_density(self, thetas: Array) -> Array:
        return self.log_prior(thetas) - self.loss(thetas)

    def log_prior(self, thetas: Array) -> Array:
        return self._prior(gradient=False)(thetas)[0]

    def log_prior_and_gradient(self, thetas: Array) -> tuple[Array, Array]:
        value, gradient = self._prior(gradient=True)(thetas)
        return value, gradient

    def loss(self, thetas: Array) -> Array:
        return self.totals(thetas) @ self.rates

    def totals(self, thetas: Array) -> Array:
        """Each term's n D before its rate, of shape (draws, terms)."""
        columns = [self._term(k, "total")(thetas, *x)[0] for k, x in enumerate(self._tables)]
        return np.column_stack(columns)

    def loss_and_gradient(self, thetas: Array) -> tuple[Array, Array]:
        total, slope = np.zeros(len(thetas)), np.zeros(thetas.shape)
        for k, tables in enumerate(self._tables):
            value, gradient = self._term(k, "gradient")(thetas, *tables)
            total += self.rates[k] * value
            slope += self.rates[k] * gradient
        return total, slope

    def rows(self, k: int, thetas: Array) -> Iterator[tuple[slice, Array]]:
        """The losses of term ``k``'s rows before its rate, for a few draws at a time."""
        for draws, [rows] in self._term(k, "rows").batches(thetas, *self._tables[k]):
            yield draws, rows

    def without_gradient(self) -> list[str]:
        """The names of the variables that keep gradient methods out."""
        names = [rv.name for rv in self.parameters.discrete]
        for k, term in enumerate(self.terms):
            if len(self._term(k, "gradient").outputs) == 1:
                names.append(term.name)
        return names if names or len(self._prior(gradient=True).outputs) == 2 else ["the prior"]

    def _prior(self, *, gradient: bool) -> OverDraws:
        if gradient not in self._functions:
            value, vector = self.parameters.log_prior(), self.parameters.vector
            outputs = with_gradient(value, vector) if gradient else [value]
            self._functions[gradient] = OverDraws(vector, outputs, cells=self.parameters.size)
        return self._functions[gradient]

    def _term(self, k: int, what: str) -> OverDraws:
        if (k, what) not in self._functions:
            term, vector = self.terms[k], self.parameters.vector
            graph = term.adjusted(_shares(term)) if what == "rows" else term.objective(term.total)
            graph = self.parameters.express(graph)
            outputs = with_gradient(graph, vector) if what == "gradient" else [stabilized(graph)]
            self._functions[k, what] = OverDraws(vector, outputs, term.tables, cells=cells(term))
        return self._functions[k, what]


def _shares(term: Term) -> TensorVariable:
    """The derivative of n D in each frequency, with the term that all rows share put back.

    Doubling every frequency doubles n D, so by Euler's theorem the derivatives sum to it.
    """
    if term.additive:
        return term.rows
    weights = term.data.weights
    summed = pt.switch(weights > 0, weights * term.rows, 0.0).sum()
    return term.rows + (term.total - summed) / np.float64(term.data.size)


def cells(term: Term) -> int:
    """About the size of the largest array in one evaluation of ``term``."""
    size = term.data.values.size
    if term.law is None or term.route == "closed form":
        return size
    return max(size, term.law.nodes) if term.law.identical else size * _ATOMS
