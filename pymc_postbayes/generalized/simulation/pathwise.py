"""A black box's loss under one seed, with a gradient from differences of its simulations."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import NullTypeGradError
from pytensor.tensor import TensorVariable

from pymc_postbayes._data import Array, Sample
from pymc_postbayes._evaluate import quick_function
from pymc_postbayes._model import Parameters, _batched
from pymc_postbayes._optimize import Function
from pymc_postbayes.generalized.simulation.caller import Values
from pymc_postbayes.generalized.simulation.target import black_boxes
from pymc_postbayes.generalized.template import substitute
from pymc_postbayes.generalized.term import Term

Tables = Sequence[np.ndarray]

_STEP = 1e-3  # in sds; long enough for a simulator that works in single precision


class Pathwise:
    """One term's loss, cut open between its parameters, its black box and its simulations."""

    def __init__(self, parameters: Parameters, term: Term) -> None:
        self.parameters, self.term = parameters, term
        self._node = black_boxes([term.total])[0]  # any others are copies of it
        self.source = self._node.op.source
        self._draws = self._node.outputs[0].type()

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if not key.startswith("_quick")}

    def params(self, thetas: Array) -> list[Values]:
        """What the simulator is called with, for each row of ``thetas``."""
        stacks = self._quick_params(thetas)
        return [[x[k, ...] for x in stacks] for k in range(len(thetas))]

    def simulate(self, thetas: Array, count: int, seed: int) -> list[Array]:
        """``count`` simulations at each row of ``thetas``, all from one seed."""
        return [self.source.draw(params, count, [seed]) for params in self.params(thetas)]

    def given(self, graphs: Sequence[TensorVariable]) -> Callable[..., list[np.ndarray]]:
        """Graphs of the term as a function of a theta, its simulations and the term's tables."""
        return quick_function(self._inputs, self._opened(graphs))

    def value(self, theta: Array, draws: Array, tables: Tables) -> float:
        """n D, as the simulations ``draws`` at ``theta`` estimate it."""
        return float(self._quick_value(theta, draws, *tables)[0])

    def function(self, tables: Tables, basis: Array, count: int, seed: int) -> Function:
        """n D under one seed. Its gradient is known along the columns of ``basis``."""
        steps = np.vstack([np.zeros(len(basis)), _STEP * basis.T])
        scale = np.linalg.norm(basis, axis=1).clip(1e-300)  # so that units do not spoil the inverse
        dual = np.linalg.pinv(_STEP * basis / scale[:, None]) / scale

        def function(theta: Array) -> tuple[float, Array | None]:
            if self._quick_slopes is None:
                return self.value(theta, self.simulate(theta[None], count, seed)[0], tables), None
            draws, *moved = self.simulate(theta + steps, count, seed)
            value, direct, pull = self._quick_slopes(theta, draws, *tables)
            return float(value), direct + np.array([np.vdot(pull, x - draws) for x in moved]) @ dual

        return function

    def is_smooth(self, theta: Array, basis: Array) -> bool:
        """Whether the simulations' slopes add up to their change, across each column of ``basis``.

        They do not if noise is discrete, or if the count of random numbers follows the parameters.
        """
        count = self.source.tuning_count(self.params(theta[None])[0])
        places = np.add.outer([-0.5, 0, 0.5], [0, _STEP]).ravel()
        for step in basis.T:
            draws = np.array(self.simulate(theta + np.outer(places, step), count, self.source.seed))
            rows = draws[2].reshape(-1, *self.source.simulator.event)
            rows = Sample(rows, np.ones(len(rows)))
            draws = np.arcsinh((draws - rows.quantile(0.5)) / rows.spread().clip(1e-300))
            slopes, change = (draws[1::2] - draws[::2]) / _STEP, draws[4] - draws[0]
            simpson = (slopes[0] + 4 * slopes[1] + slopes[2]) / 6
            if not np.abs(change - simpson).sum() < 0.05 * np.abs(change).sum():
                return False
        return True

    @property
    def _inputs(self) -> list[TensorVariable]:
        return [self.parameters.vector, self._draws, *self.term.tables]

    def _opened(self, graphs: Sequence[TensorVariable]) -> list[TensorVariable]:
        outputs = {node.outputs[0]: self._draws for node in black_boxes(graphs)}
        return self.parameters.express(substitute(list(graphs), outputs))

    @cached_property
    def _quick_params(self) -> Callable[..., list[np.ndarray]]:
        return _batched([self.parameters.vector], self.parameters.express(self._node.inputs))

    @cached_property
    def _quick_value(self) -> Callable[..., list[np.ndarray]]:
        return self.given([self.term.total])

    @cached_property
    def _quick_slopes(self) -> Callable[..., list[np.ndarray]] | None:
        [total] = self._opened([self.term.total])
        try:
            slopes = pt.grad(total, self._inputs[:2], disconnected_inputs="ignore")
        except (NotImplementedError, NullTypeGradError):  # the user's own distance
            return None
        return quick_function(self._inputs, [total, *slopes])
