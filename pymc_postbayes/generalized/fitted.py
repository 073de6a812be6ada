"""Joining a result, perhaps read from disk, to the model that made it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm

from pymc_postbayes._data import Array
from pymc_postbayes._model import Parameters, evaluate
from pymc_postbayes.generalized.gaussian import Gaussian
from pymc_postbayes.generalized.rewrite import choices, restore
from pymc_postbayes.generalized.target import Target
from pymc_postbayes.generalized.terms import data_variables, is_generalized, read_terms


@dataclass(frozen=True, eq=False)
class Fitted:
    """A result's draws as unconstrained vectors, chain after chain, and what they were drawn for.

    ``gaussian`` is the fitted q of a variational result.
    """

    target: Target
    thetas: Array
    chains: int
    gaussian: Gaussian | None

    @property
    def model(self) -> pm.Model:
        return self.target.parameters.model

    def thinned(self, count: int) -> Array:
        """At most ``count`` of the draws, evenly spread."""
        total = len(self.thetas)
        return self.thetas[np.linspace(0, total - 1, min(count, total)).astype(int)]


def read_fitted(name: str, result: Any, model: pm.Model, loss: Any = None) -> Fitted:
    """Check that ``result`` came from ``model`` or its generalised form, and read its draws.

    ``loss`` replaces the model's own, as it may for a martingale posterior.
    """
    constants = getattr(result, "constant_data", {})
    _check_values(name, getattr(result, "observed_data", {}), _observed(model))
    if _needs_restoring(name, model, constants):
        model = restore(model, constants)
    _check_values(name, constants, {x.name: x for x in model.data_vars})

    parameters = Parameters(model)
    thetas = vectors(name, result, parameters)
    q = getattr(result, "variational", None)
    gaussian = None if q is None else Gaussian(q["q_mean"].values, q["q_root"].values)
    target = Target(parameters, read_terms(model, loss))
    return Fitted(target, thetas, result.posterior.sizes["chain"], gaussian)


def vectors(name: str, result: Any, parameters: Parameters) -> Array:
    """The draws of a result as unconstrained vectors, chain after chain."""
    draws = {}
    for rv in parameters.rvs:
        if rv.name not in result.posterior:
            raise ValueError(
                f"{name!r} has no draws of {rv.name!r}. Pass the model that it came from, and keep "
                "every free variable in `var_names` when sampling."
            )
        values = result.posterior[rv.name].transpose("chain", "draw", ...).values
        draws[rv.name] = values.reshape(-1, *values.shape[2:])
    with np.errstate(all="ignore"):
        thetas = parameters.unconstrain(draws)
    if thetas.shape[1] != parameters.size or np.isnan(thetas).any():
        raise ValueError(f"The draws of {name!r} do not fit the model. Pass the one it came from.")
    return thetas


def _observed(model: pm.Model) -> dict[str, Any]:
    return {rv.name: model.rvs_to_values[rv] for rv in model.observed_RVs}


def _needs_restoring(name: str, model: pm.Model, constants: Any) -> bool:
    """Whether the result had losses that the model lacks, or other rates."""
    needed = False
    for x in data_variables(model):
        rate = f"{x.name}_learning_rate"
        if not is_generalized(x):
            needed |= choices(constants, x.name) is not None
        elif rate in constants:
            needed |= not _same(constants[rate], evaluate(model[rate]))
        elif rate in model.named_vars:
            raise ValueError(
                f"The model fits {x.name!r} by a loss, but {name!r} records none. Pass the "
                "ordinary model, or a dict of models by fit."
            )
    return needed


def _check_values(name: str, stored: Any, current: dict[str, Any]) -> None:
    for key, graph in current.items():
        if (
            key in stored
            and not key.endswith("_settings")
            and not _same(stored[key], evaluate(graph))
        ):
            raise ValueError(
                f"{name!r} was fitted to different data: its {key!r} is not the model's. Pass the "
                "model that it came from, with any pm.set_data undone."
            )


def _same(first: Any, second: Any) -> bool:
    first, second = np.ravel(first).astype(float), np.ravel(second).astype(float)
    return first.shape == second.shape and np.allclose(first, second, 1e-6, 0, equal_nan=True)
