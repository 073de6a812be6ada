"""A law's graphs at a few trial values of the model's parameters."""

from collections.abc import Callable

import numpy as np
from pymc.distributions.distribution import SymbolicRandomVariable, support_point
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.op import RandomVariable

from pymc_postbayes._model import evaluate, quick_function
from pymc_postbayes.losses.law import Law


def at_trials(
    law: Law, points: TensorVariable, graph: TensorVariable
) -> Callable[[np.ndarray, int], np.ndarray]:
    """A function that stacks ``graph`` at given ``points`` over a number of trials.

    The trials are scattered around the priors' centres, keep their signs, and repeat.
    """
    [graph] = graph_replace([graph], law.inputs, strict=False)
    random = [
        x
        for x in ancestors(law.inputs.values())
        if x.owner
        and isinstance(x, TensorVariable)
        and isinstance(x.owner.op, RandomVariable | SymbolicRandomVariable)
    ]
    centres = evaluate([support_point(x) for x in random])
    function = quick_function([points, *random], graph)

    def stack(values: np.ndarray, count: int) -> np.ndarray:
        rng = np.random.default_rng(0)

        def scatter(centre: np.ndarray) -> np.ndarray:
            if centre.dtype.kind != "f":
                return centre
            return np.where(centre == 0, 0.1, centre) * rng.uniform(0.2, 1.0, centre.shape)

        return np.array([function(values, *map(scatter, centres)) for _ in range(count)])

    return stack
