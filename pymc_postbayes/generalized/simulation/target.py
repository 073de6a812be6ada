"""A model's log-density, cut open where its black boxes enter."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import toposort

from pymc_postbayes._data import Array
from pymc_postbayes._evaluate import quick_function
from pymc_postbayes.generalized.simulation.caller import Values
from pymc_postbayes.generalized.simulation.op import Simulate, Source


@dataclass(frozen=True)
class Plan:
    """How many simulations estimate a loss, and in how many blocks with a seed each."""

    count: int
    blocks: int = 1


def black_boxes(graphs: Sequence[Variable]) -> list[Apply]:
    return [node for node in toposort(graphs) if isinstance(node.op, Simulate)]


class Target:
    """The log-density of a flat vector of a model's value variables, given simulations.

    A whole-number variable is the rounding of its entry, so that one kernel moves them all.
    """

    def __init__(self, model: pm.Model, point: Mapping[str, np.ndarray]) -> None:
        self.variables = list(model.value_vars)
        self.shapes = [np.shape(point[x.name]) for x in self.variables]
        ends = accumulate((np.size(point[x.name]) for x in self.variables), initial=0)
        self.slices = [slice(*pair) for pair in pairwise(ends)]
        self.whole = [not x.dtype.startswith("float") for x in self.variables]

        factors = [factor.sum() for factor in model.logp(sum=False)]
        simulated = [factor for factor in factors if black_boxes([factor])]
        self._exact_part = pt.add(0.0, *(x for x in factors if x not in simulated))
        self._simulated_part = pt.add(0.0, *simulated)
        self._nodes = black_boxes(simulated)
        self.sources: list[Source] = [node.op.source for node in self._nodes]

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_functions"}

    @cached_property
    def _functions(self) -> tuple[Any, Any]:
        params = [x for node in self._nodes for x in node.inputs]
        draws = [node.outputs[0] for node in self._nodes]
        return (
            quick_function(self.variables, [self._exact_part, *params]),
            quick_function([*self.variables, *draws], self._simulated_part),
        )

    def flatten(self, point: Mapping[str, np.ndarray]) -> Array:
        return np.concatenate([np.ravel(point[x.name]) for x in self.variables], dtype=float)

    def split(self, vector: Array) -> list[np.ndarray]:
        """The value variables' values."""
        pieces = zip(self.variables, self.slices, self.shapes, self.whole, strict=True)
        return [
            (np.rint(vector[part]) if whole else vector[part]).astype(x.dtype).reshape(shape)
            for x, part, shape, whole in pieces
        ]

    def at(self, vector: Array) -> "Site":
        values = self.split(vector)
        exact, *params = self._functions[0](*values)
        ends = accumulate((len(node.inputs) for node in self._nodes), initial=0)
        return Site(self, values, float(exact), [params[a:b] for a, b in pairwise(ends)])


@dataclass(frozen=True)
class Site:
    """The target at one vector.

    Attributes
    ----------
    exact
        The part of the log-density that needs no simulation: priors, and ordinary likelihoods.
    params
        What each source's simulator is called with.
    """

    target: Target
    values: list[np.ndarray]
    exact: float
    params: list[Values]

    @property
    def possible(self) -> bool:
        return bool(self.exact > -np.inf)

    def simulate(self, plans: Sequence[Plan], seeds: Sequence[Sequence[int]]) -> list[Array]:
        sources = zip(self.target.sources, self.params, plans, seeds, strict=True)
        return [source.draw(params, plan.count, own) for source, params, plan, own in sources]

    def given(self, draws: Sequence[Array]) -> float:
        """The log-density, as these simulations estimate it."""
        return self.exact + float(self.target._functions[1](*self.values, *draws))

    def estimate(self, plans: Sequence[Plan], seeds: Sequence[Sequence[int]]) -> float:
        """The log-density from these seeds. Nothing is simulated where the prior is zero."""
        return self.given(self.simulate(plans, seeds)) if self.possible else -np.inf


def fresh_seeds(plans: Sequence[Plan], rng: np.random.Generator) -> list[list[int]]:
    return [rng.integers(2**63, size=plan.blocks).tolist() for plan in plans]
