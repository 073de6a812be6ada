"""A model's loss on a batch of populations, and its prior, with their gradients."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_postbayes._batched import Batched
from pymc_postbayes._data import Array, Sample
from pymc_postbayes._evaluate import rewritten
from pymc_postbayes._gradient import mended, with_gradient
from pymc_postbayes._model import Parameters
from pymc_postbayes._ops import register_with_jax
from pymc_postbayes.generalized.objective import TermFunction
from pymc_postbayes.generalized.template import substitute
from pymc_postbayes.generalized.term import Term
from pymc_postbayes.martingale.fitting.descent import Objectives
from pymc_postbayes.predictives.base import Population

_MOST_SHAPES = 32  # traced graphs to keep: one for each step of a path


class NoGradient(Exception):
    """The loss is a black box."""


@dataclass(eq=False)
class Risk:
    """The sum of the terms' losses, each at its rate.

    Attributes
    ----------
    places
        Where each term's rows lie among the resampled ones.
    weights
        The weight of each of those in the full data.
    """

    parameters: Parameters
    terms: Sequence[Term]
    places: Sequence[slice]
    weights: Array
    jax: bool = False

    def __reduce__(self) -> tuple[Any, ...]:  # each worker traces the graphs for itself
        return Risk, (self.parameters, self.terms, self.places, self.weights, self.jax)

    def weighted(self, weights: Array) -> Objectives:
        """The loss under each row of ``weights``, which are in observations."""
        pairs = zip(self._parts, self.places, strict=True)
        return summed(*(part.weighted(weights[:, place]) for part, place in pairs))

    def on(self, population: Population) -> Objectives:
        """The loss on each population, which counts for as many observations as the data."""
        weights = population.weights * self.weights.sum()
        if population.values is None:
            return self.weighted(weights)
        if len(self.terms) > 1 or self.terms[0].law is None:
            raise ValueError(
                "Imputed values need a model with one observed variable and no LossPotential. "
                "Use BayesianBootstrap."
            )
        return self._parts[0].imputed(weights, population.values, population.rows)

    def loss(self, thetas: Array, draws: Any = None) -> tuple[Array, Array]:
        """The loss on the full data."""
        return self._full(thetas, np.zeros(len(thetas), int))

    def prior(self, thetas: Array, draws: Any = None) -> tuple[Array, Array]:
        """Minus the log-prior in the unconstrained space."""
        return self._prior(thetas)

    def posterior(self, thetas: Array, draws: Any = None) -> tuple[Array, Array]:
        """Their sum."""
        return summed(self.loss, self.prior)(thetas, draws)

    def forbids(self, thetas: Array) -> np.ndarray:
        """Which of ``thetas`` lie where the prior is zero."""
        return self.prior(thetas)[0] == np.inf

    def walled(self, objectives: Objectives) -> Objectives:
        """``objectives``, made infinite where the prior is zero."""

        def inside(thetas: Array, draws: np.ndarray) -> tuple[Array, Array]:
            values, gradients = objectives(thetas, draws)
            return np.where(self.forbids(thetas), np.inf, values), gradients

        return inside

    @property
    def graph(self) -> TensorVariable:
        """:meth:`posterior` as a graph over the parameters' vector."""
        pairs = zip(self._parts, self.places, strict=True)
        losses = [part.graph(self.weights[place]) for part, place in pairs]
        return pt.add(-self.parameters.log_prior(), *losses)

    @cached_property
    def _parts(self) -> list["_Part"]:
        return [_Part(self.parameters, term, self.jax) for term in self.terms]

    @cached_property
    def _full(self) -> Objectives:
        return self.weighted(self.weights[None])

    @cached_property
    def _prior(self) -> Callable[..., Any]:
        parameters = self.parameters
        return _differentiated(
            -parameters.log_prior(), {parameters.vector: parameters.start}, False
        )


def summed(*parts: Objectives) -> Objectives:
    """The sum of objectives."""

    def objectives(thetas: Array, draws: np.ndarray) -> tuple[Any, Any]:
        values, gradients = zip(*(part(thetas, draws) for part in parts), strict=True)
        with np.errstate(invalid="ignore"):
            return sum(values), sum(gradients)

    return objectives if parts[1:] else parts[0]


def rows_of(table: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """``table[draws]``, with no copy where that is the whole table or it has one row."""
    if len(table) == 1:
        return np.broadcast_to(table, (len(draws), *table.shape[1:]))
    return table if np.array_equal(draws, np.arange(len(table))) else table[draws]


class _Part:
    """One term's share of a :class:`Risk`."""

    def __init__(self, parameters: Parameters, term: Term, jax: bool) -> None:
        self.parameters, self.term, self.jax = parameters, term, jax
        self._single = TermFunction(parameters, term)
        self._by_shapes: dict[Any, Callable[..., Any]] = {}

    def weighted(self, weights: Array) -> Objectives:
        if self.term.additive:
            return lambda thetas, draws: self._sum(thetas, rows_of(weights, draws))
        return self._tabulated([Sample(self.term.data.values, w) for w in weights])

    def imputed(self, weights: Array, values: Array, rows: np.ndarray | None) -> Objectives:
        if self.term.law.identical:  # type: ignore[union-attr]
            return self._tabulated([*map(Sample, values, weights)])
        if rows is None:
            raise ValueError(
                f"Each row of {self.term.name!r} has a distribution of its own, but the imputed "
                "values belong to no row. Pass the model's predictors as `covariates`."
            )
        # The graph has one place for each row, so atoms that share a row go in separate layers.
        rows = np.broadcast_to(rows, weights.shape)
        stacks = [_layers(self.term.data, *x) for x in zip(weights, values, rows, strict=True)]
        depths = np.array([len(stack) for stack in stacks])
        firsts = np.cumsum(depths) - depths
        layers = self._tabulated([layer for stack in stacks for layer in stack])

        def objectives(thetas: Array, draws: np.ndarray) -> Any:
            counts = depths[draws]
            starts = np.cumsum(counts) - counts
            chosen = np.repeat(firsts[draws] - starts, counts) + np.arange(counts.sum())
            found = layers(np.repeat(thetas, counts, axis=0), chosen)
            return tuple(np.add.reduceat(x, starts) for x in found)

        return objectives

    def graph(self, weights: Array) -> TensorVariable:
        tables = self.term.tabulate(Sample(self.term.data.values, weights))
        return self._over(self.term.total, dict(zip(self.term.tables, tables, strict=True)))

    def _over(self, loss: TensorVariable, fixed: dict[TensorVariable, Any]) -> TensorVariable:
        [loss] = substitute([loss], {x: x.type.make_constant(y) for x, y in fixed.items()})
        return self.parameters.express(np.float64(self.term.rate) * loss)

    @cached_property
    def _sum(self) -> Callable[..., Any]:
        term, weights = self.term, pt.dvector("weights")
        total = (weights * pt.switch(term.data.weights > 0, term.rows, 0.0)).sum()
        total = self._over(total, dict(zip(term.tables, term.tabulate(), strict=True)))
        trials = {self.parameters.vector: self.parameters.start, weights: term.data.weights}
        return _differentiated(total, trials, self.jax)

    def _tabulated(self, samples: Sequence[Sample]) -> Objectives:
        term, tables = self.term, [self.term.tabulate(sample) for sample in samples]
        own, columns = term.tabulate(), list(zip(*tables, strict=True))
        if len({tuple(x.shape for x in each) for each in tables}) > 1:
            return lambda thetas, draws: self._one_by_one(thetas, [tables[k] for k in draws])
        varying = {
            k: np.stack(column)
            for k, column in enumerate(columns)
            if not all(x is own[k] or np.array_equal(x, own[k]) for x in column)
        }
        key = tuple((k, x.shape[1:]) for k, x in varying.items())
        if key not in self._by_shapes:
            fixed = {x: own[k] for k, x in enumerate(term.tables) if k not in varying}
            trials = {self.parameters.vector: self.parameters.start}
            trials |= {term.tables[k]: x[0] for k, x in varying.items()}
            self._by_shapes = dict(list(self._by_shapes.items())[-_MOST_SHAPES:])
            self._by_shapes[key] = _differentiated(self._over(term.total, fixed), trials, self.jax)
        function = self._by_shapes[key]
        return lambda thetas, at: function(thetas, *(rows_of(x, at) for x in varying.values()))

    def _one_by_one(self, thetas: Array, tables: Sequence[Any]) -> Any:
        found = zip(*map(self._single, thetas, tables), strict=True)
        return tuple(self.term.rate * np.array(x) for x in found)


def _layers(data: Sample, weights: Array, values: Array, rows: np.ndarray) -> list[Sample]:
    """Samples with one value for each of the data's rows, which together hold all the atoms."""
    kept = np.flatnonzero(weights)
    order = kept[np.argsort(rows[kept], kind="stable")]
    rows = rows[order]
    depth = np.arange(len(rows)) - np.searchsorted(rows, rows)
    masses = np.zeros((depth.max() + 1, len(data.values)))
    table = np.repeat(data.values[None], len(masses), axis=0)
    masses[depth, rows], table[depth, rows] = weights[order], values[order]
    return [*map(Sample, table, masses)]


def _differentiated(
    value: TensorVariable, trials: dict[TensorVariable, Any], jax: bool
) -> Callable[..., Any]:
    """``value`` and its gradient in the first input, along a new leading axis of every input."""
    inputs = list(trials)
    if len(outputs := with_gradient(value, inputs[0])) == 1:
        raise NoGradient
    build = (
        partial(_with_jax, inputs) if jax else partial(Batched, inputs, trials=[*trials.values()])
    )
    return mended(build, outputs)


def _with_jax(inputs: list[TensorVariable], outputs: list[TensorVariable]) -> Callable[..., Any]:
    import jax
    from pymc.logprob.utils import local_check_parameter_to_ninf_switch
    from pymc.sampling.jax import get_jaxified_graph
    from pytensor.graph.rewriting.basic import in2out

    register_with_jax()
    walls = in2out(local_check_parameter_to_ninf_switch)
    outputs = rewritten(outputs, walls)
    function = jax.jit(jax.vmap(get_jaxified_graph(inputs, outputs)))

    def call(*arguments: np.ndarray) -> list[np.ndarray]:
        count = len(arguments[0])
        # JAX compiles for each shape, so batches are padded to a power of four.
        padded = np.arange(4 ** int(np.ceil(np.log2(count) / 2))) % count
        return [np.array(x)[:count] for x in function(*(x[padded] for x in arguments))]

    return call
