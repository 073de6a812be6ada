"""The Op through which a black box enters a model's log-density."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import grad_not_implemented
from pytensor.graph.basic import Apply, Variable

from pymc_postbayes._data import Array
from pymc_postbayes._host import DifferentiableOp
from pymc_postbayes.generalized.simulation.caller import Simulator, Values


@dataclass(frozen=True, eq=False)
class Source:
    """How one observed variable is simulated.

    Attributes
    ----------
    count
        The number of simulations that the user asked for, if any.
    averaged
        Whether the draws must be independent, for the averaged posterior.
    seed
        Seeds the frozen draws and the pilot.
    size
        The number of observations, repeats included.
    """

    simulator: Simulator
    count: int | None
    averaged: bool
    seed: int
    size: float

    @property
    def limit(self) -> int:
        """The most simulations that are taken unasked; losses in several columns cost m squared."""
        if self.simulator.per_row:
            return 2**10
        return 2**14 if self.simulator.event else int(np.clip(100 * self.size, 2**17, 2**22))

    def even(self, values: Values) -> bool:
        """Whether the draws come from evenly spread noise."""
        return not self.averaged and self.simulator.habits(values).columns > 0

    def first_count(self, values: Values) -> int:
        """The number of simulations from which a pilot starts."""
        if self.count:
            return self.count
        if self.simulator.per_row:
            return 16
        plain = min(max(256, 8 * self.size), self.limit)
        return self.rounded(values, 128 if self.even(values) else plain)

    def rounded(self, values: Values, count: float) -> int:
        """Round up to a number that the simulator makes without waste."""
        simulator = self.simulator
        if self.even(values) and simulator.habits(values).resizable:
            return 2 ** math.ceil(math.log2(count))
        unit = 1 if simulator.per_row else simulator.rows
        return unit * math.ceil(count / unit)

    def tuning_count(self, values: Values) -> int:
        """Enough frozen simulations to find the loss's minimum and its curvature."""
        simulator, habits = self.simulator, self.simulator.habits(values)
        if simulator.per_row:
            return 64
        if simulator.event:
            return int(np.clip(8 * self.size, 1024, 1024 if habits.resizable else 4096))
        if habits.resizable and habits.columns == 1:
            return 2048
        return int(np.clip(30 * self.size, 2**14, 2**20))

    def draw(self, values: Values, count: int, seeds: Sequence[int]) -> Array:
        """``count`` simulations in about equal blocks, one from each seed."""
        simulator, blocks = self.simulator, len(seeds)
        draws = [
            simulator.draw(
                values, np.random.default_rng(seed), (count + i) // blocks, even=not self.averaged
            )
            for i, seed in enumerate(seeds)
        ]
        return draws[0] if blocks == 1 else np.concatenate(draws)

    def most_blocks(self, values: Values, count: int) -> int:
        """Into how many blocks ``count`` simulations divide without many being thrown away."""
        simulator = self.simulator
        whole = not (simulator.per_row or simulator.habits(values).resizable)
        return max(1, count // simulator.rows) if whole else count


class Simulate(DifferentiableOp):
    """A source's simulations, along the first axis, as a function of the parameters alone.

    Its seed is frozen, which suits optimisers and finite differences. The pseudo-marginal step
    takes this Op out of the graph, and feeds in simulations of its own.
    """

    def __init__(self, source: Source) -> None:
        self.source = source

    def make_node(self, *params: Variable) -> Apply:
        simulator = self.source.simulator
        rows = (simulator.rows,) * simulator.per_row
        draws = pt.tensor(dtype="float64", shape=(None, *rows, *simulator.event))
        return Apply(self, [pt.as_tensor_variable(x) for x in params], [draws])

    def perform(self, node: Apply, inputs: Sequence[Any], storage: Sequence[list[Any]]) -> None:
        source = self.source
        # Tuning reads the exact loss as well as it can, however few simulations sampling takes.
        count = max(source.tuning_count(inputs), source.count or 0)
        rng = np.random.default_rng(source.seed)
        storage[0][0] = source.simulator.draw(inputs, rng, count, even=True)

    def pullback(
        self, inputs: Sequence[Variable], outputs: Sequence[Variable], cotangents: Sequence[Any]
    ) -> list[Variable]:
        reason = f"{self.source.simulator.name!r} is a black box. Use plain pm.sample()."
        return [grad_not_implemented(self, i, x, reason) for i, x in enumerate(inputs)]
