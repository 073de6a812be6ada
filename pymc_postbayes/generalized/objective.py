"""Losses and priors as NumPy functions of the flat parameter vector, with no compile time."""

from collections.abc import Callable, Collection, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_postbayes._data import Array, Sample
from pymc_postbayes._gradient import mended, with_gradient
from pymc_postbayes._model import Parameters, parents, quick_function
from pymc_postbayes._optimize import Function
from pymc_postbayes.generalized.settings import Adjustment
from pymc_postbayes.generalized.term import Term

Tables = Sequence[np.ndarray] | None


class TermFunction:
    """One term's loss, before its rate and adjustment. ``tables`` default to its own data's."""

    def __init__(self, parameters: Parameters, term: Term) -> None:
        self.parameters, self.term = parameters, term

    def __call__(self, theta: Array, tables: Tables = None) -> tuple[float, Array | None]:
        """n D and its gradient, which is None for a black box."""
        return self._value_and_gradient(theta, *(tables or self.term.tabulate()))

    def value(self, theta: Array, tables: Tables = None) -> float:
        return float(self._value(theta, *(tables or self.term.tabulate())))

    def rows(self, theta: Array, tables: Tables = None) -> Array:
        return self._rows(theta, *(tables or self.term.tabulate()))

    def reweighted(self, weights: Array) -> Tables:
        """The tables of the term's values under other weights."""
        return self.term.tabulate(Sample(self.term.data.values, weights))

    @cached_property
    def rvs(self) -> list[TensorVariable]:
        """The continuous free variables that the loss reads."""
        read = parents(self.parameters.model, self.term.inputs)
        return [rv for rv in read if rv not in self.parameters.discrete]

    @cached_property
    def _graphs(self) -> list[TensorVariable]:
        return self.parameters.express([self.term.total, self.term.rows])

    @cached_property
    def _value_and_gradient(self) -> Callable[..., Any]:
        return differentiate(self._graphs[0], self.parameters.vector, *self.term.tables)

    @cached_property
    def _value(self) -> Callable[..., Any]:
        return quick_function([self.parameters.vector, *self.term.tables], self._graphs[0])

    @cached_property
    def _rows(self) -> Callable[..., Any]:
        return quick_function([self.parameters.vector, *self.term.tables], self._graphs[1])


def differentiate(
    value: TensorVariable, vector: TensorVariable, *others: TensorVariable
) -> Callable[..., tuple[float, Array | None]]:
    """A function that gives ``value`` and its gradient in ``vector``, or None if it has none."""
    function = mended(partial(quick_function, [vector, *others]), with_gradient(value, vector))

    def call(*arguments: Any) -> tuple[float, Array | None]:
        value, *gradient = function(*arguments)
        return float(value), gradient[0] if gradient else None

    return call


def combine(parts: Sequence[tuple[float, Function]]) -> Function:
    """The sum of functions, each times its factor."""

    def function(theta: Array) -> tuple[float, Array | None]:
        total, slope = 0.0, np.zeros_like(theta)
        for factor, part in parts:
            value, gradient = part(theta)
            total += factor * value
            slope = None if gradient is None or slope is None else slope + factor * gradient
        return total, slope

    return function


def adjust(function: Function, adjustment: Adjustment | None) -> Function:
    """``function`` at the adjusted parameters."""
    if adjustment is None:
        return function

    def adjusted(theta: Array) -> tuple[float, Array | None]:
        value, gradient = function(adjustment(theta))
        value += float(adjustment.penalty(theta))
        return value, None if gradient is None else adjustment.pull_back(theta, gradient)

    return adjusted


def prior_function(parameters: Parameters, rvs: Collection[TensorVariable]) -> Function:
    """Minus the log-prior of ``rvs`` and the potentials, in the unconstrained space."""
    priors = [x for rv, x in zip(parameters.rvs, parameters.log_priors(), strict=True) if rv in rvs]
    terms = [x.sum() for x in (*priors, *parameters.express(parameters.potentials))]
    return differentiate(-pt.add(*terms, 0.0, 0.0), parameters.vector)


def blocks_of(parameters: Parameters, rvs: Sequence[TensorVariable]) -> list[np.ndarray]:
    """The positions of each of ``rvs``, once each."""
    return [block for rv in dict.fromkeys(rvs) if len(block := parameters.indices([rv]))]
