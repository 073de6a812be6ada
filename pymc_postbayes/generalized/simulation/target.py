"""A model's log-density, cut open where its black boxes enter."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor import TensorVariable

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
    """A log-density as a function of one flat vector and of simulations.

    Parameters
    ----------
    factors
        The terms of the log-density.
    values
        The variables that they read, each with a value that shows its shape.
    whole
        The entries of the vector that stand for whole numbers. They are rounded, so that one
        kernel moves continuous and discrete variables alike.
    """

    def __init__(
        self,
        factors: Sequence[TensorVariable],
        values: Mapping[TensorVariable, np.ndarray],
        whole: np.ndarray,
    ) -> None:
        self.variables, self.whole = list(values), whole
        self.shapes = [np.shape(x) for x in values.values()]
        ends = accumulate(map(np.size, values.values()), initial=0)
        self.slices = [slice(*pair) for pair in pairwise(ends)]
        factors = [factor.sum() for factor in factors]
        simulated = [factor for factor in factors if black_boxes([factor])]
        self._nodes = black_boxes(simulated)
        exact = pt.add(0.0, *(factor for factor in factors if factor not in simulated))
        self._before = [exact, *(x for node in self._nodes for x in node.inputs)]
        self._after = pt.add(0.0, *simulated)
        self._compiled: Callable[..., Any] | None = None
        self.sources: list[Source] = [node.op.source for node in self._nodes]

    @classmethod
    def of(cls, model: pm.Model, point: Mapping[str, np.ndarray]) -> "Target":
        """The log-density of a model's value variables, which have the shapes of ``point``."""
        values = {x: point[x.name] for x in model.value_vars}
        whole = [not x.dtype.startswith("float") for x, y in values.items() for _ in np.ravel(y)]
        return cls(model.logp(sum=False), values, np.flatnonzero(whole))

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if not key.startswith("_quick")}

    def compile(self, **compile_kwargs: Any) -> None:
        """Compile the priors, whose many scalar operations would outweigh a quick simulator."""
        if compile_kwargs.get("mode") != "FAST_COMPILE":  # which is slower than not compiling
            options = {"on_unused_input": "ignore", "trust_input": True} | compile_kwargs
            self._compiled = pm.compile(self.variables, self._before, **options)

    @cached_property
    def _quick_before(self) -> Callable[..., Any]:
        return quick_function(self.variables, self._before)

    @cached_property
    def _quick_after(self) -> Callable[..., Any]:
        draws = [node.outputs[0] for node in self._nodes]
        return quick_function([*self.variables, *draws], self._after)

    def flatten(self, point: Mapping[str, np.ndarray]) -> Array:
        return np.concatenate([np.ravel(point[x.name]) for x in self.variables], dtype=float)

    def split(self, vector: Array) -> list[np.ndarray]:
        """The value variables' values."""
        if len(self.whole):
            vector = vector.copy()
            vector[self.whole] = np.rint(vector[self.whole])
        pieces = zip(self.variables, self.slices, self.shapes, strict=True)
        return [vector[part].astype(x.dtype).reshape(shape) for x, part, shape in pieces]

    def at(self, vector: Array) -> "Site":
        values = self.split(vector)
        exact, *params = (self._compiled or self._quick_before)(*values)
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
        return self.exact + float(self.target._quick_after(*self.values, *draws))

    def estimate(self, plans: Sequence[Plan], seeds: Sequence[Sequence[int]]) -> float:
        """The log-density from these seeds. Nothing is simulated where the prior is zero."""
        return self.given(self.simulate(plans, seeds)) if self.possible else -np.inf


def fresh_seeds(plans: Sequence[Plan], rng: np.random.Generator) -> list[list[int]]:
    return [rng.integers(2**63, size=plan.blocks).tolist() for plan in plans]
