"""The base distribution's predictive for each row of an observed variable."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pymc.distributions.shape_utils import change_dist_size
from pymc.distributions.simulator import SimulatorRV
from pytensor.compile import SharedVariable
from pytensor.graph.traversal import ancestors

from pymc_postbayes._data import Array, as_values
from pymc_postbayes._gradient import stabilized
from pymc_postbayes._model import Parameters, evaluate
from pymc_postbayes.generalized.simulation.caller import FunctionSimulator, Simulator, simulator_for
from pymc_postbayes.generalized.simulation.laws import has_density
from pymc_postbayes.generalized.target import OverDraws
from pymc_postbayes.generalized.template import Template, substitute, without_draws
from pymc_postbayes.generalized.term import Term


class Predictor:
    """Simulates and evaluates one observed variable's rows at draws of the parameters.

    Parameters
    ----------
    parameters, term
        The model's parameters, and the variable.
    replacements
        New values for the model's ``pm.Data``, as constants.
    """

    def __init__(
        self, parameters: Parameters, term: Term, replacements: dict[Any, Any] | None = None
    ) -> None:
        assert term.template is not None
        self.parameters, self.term, self._dist = parameters, term, term.template.dist
        self._replacements = replacements or {}
        self.name, self.data = term.name, term.data
        self.has_density = has_density(self._dist)

    def simulate(self, thetas: Array, rows: Any, seed: Any) -> Array:
        """One value of each of ``rows`` at each draw, of shape (draws, rows[, columns]).

        Fits that are given one seed share their noise, which then cancels in their differences.
        """
        simulator, inputs = self._simulator
        rng, shape = np.random.default_rng(seed), self.data.values.shape
        simulated = np.empty((len(thetas), *self.data.values[rows].shape))
        op = self._dist.owner.op
        own = isinstance(op, CustomDistRV | SimulatorRV)
        for draws, values in inputs.batches(thetas):
            count = draws.stop - draws.start
            if isinstance(simulator, FunctionSimulator) and not own:  # it takes batches
                size = simulator.shape[: len(simulator.shape) - op.ndim_supp]
                padded = [
                    x.reshape(count, *(1,) * (len(size) + rank + 1 - x.ndim), *x.shape[1:])
                    for x, rank in zip(values, op.ndims_params, strict=True)
                ]
                sets = op.rng_fn(rng, *padded, (count, *size))
            else:
                sets = [simulator.dataset([x[i] for x in values], rng) for i in range(count)]
            simulated[draws] = np.reshape(sets, (count, *shape))[:, rows]
        return simulated

    def log_densities(self, thetas: Array, rows: Any) -> Array:
        """The log-density of each of ``rows`` at each draw, of shape (draws, rows)."""
        count = len(self.data.values)
        densities = np.empty((len(thetas), len(self.data.weights[rows])))
        for draws, [values] in self._density.batches(thetas):
            by_row = values.reshape(len(values), count, -1)[:, rows]
            np.einsum("srk->sr", by_row, out=densities[draws])
        return densities

    def on_test_data(self, test: Mapping[str, Any]) -> "Predictor | None":
        """The predictor of held-out data; None if ``test`` has none for this variable."""
        model, term = self.parameters.model, self.term
        observed = model.rvs_to_values[model[term.name]]
        holders = [x.name for x in ancestors([observed]) if isinstance(x, SharedVariable)]
        replacements = _replacements(model, test)
        if term.name in test:
            values = as_values(f"test[{term.name!r}]", test[term.name])
            replacements |= _lengths(model, term.name, values.shape)
        elif any(name in test for name in holders):
            values = as_values(term.name, evaluate(substitute([observed], replacements)[0]))
        else:
            return None
        if values.shape[1:] != term.observed.shape[1:]:
            raise ValueError(
                f"The test rows of {term.name!r} have the shape {values.shape[1:]}, but its own "
                f"have {term.observed.shape[1:]}."
            )
        if not observed.dtype.startswith("float") and np.any(values != np.round(values)):
            raise ValueError(f"{term.name!r} is discrete, but its test data are not whole numbers.")
        term = term.rebuilt(observed=values, frequencies=None)
        op = self._dist.owner.op
        if values.shape != self.term.observed.shape and not isinstance(op, CustomSymbolicDistRV):
            resized = change_dist_size(term.dist, values.shape[: values.ndim - op.ndim_supp])
            template, inputs = Template.cut(resized, model.basic_RVs)
            term = term.rebuilt(template=template, inputs=inputs)
        _check_covariates(model, self.term, test, len(values))
        return Predictor(self.parameters, term, replacements)

    @cached_property
    def _simulator(self) -> tuple[Simulator, OverDraws]:
        shape, event = self.term.observed.shape, self.data.values.shape[1:]
        simulator, inputs = simulator_for(self._dist, shape, self.name, event)
        return simulator, self._over_draws(inputs)

    @cached_property
    def _density(self) -> OverDraws:
        observed = self.term.observed.astype(self._dist.dtype)
        return self._over_draws(without_draws([pm.logp(self._dist, observed, warn_rvs=False)]))

    def _over_draws(self, graphs: list[Any]) -> OverDraws:
        graphs = self.parameters.express(self.term.on_model(list(graphs)))
        graphs = [stabilized(x) for x in substitute(graphs, self._replacements)]
        return OverDraws(self.parameters.vector, graphs, cells=self.term.observed.size)


def _replacements(model: pm.Model, test: Mapping[str, Any]) -> dict[Any, Any]:
    """Constants for the ``pm.Data`` that ``test`` names, and for the lengths of their dims."""
    observed = [rv.name for rv in model.observed_RVs]
    holders = {x.name: x for x in model.data_vars}
    replacements = {}
    for name, given in test.items():
        if name in observed:
            continue
        if name not in holders:
            raise ValueError(f"`test` names {name!r}; the model has {[*holders, *observed]}.")
        holder, values = holders[name], np.asarray(given)
        values = as_values(f"test[{name!r}]", given).reshape(values.shape)
        if values.ndim != holder.ndim or (
            np.any(values.astype(holder.dtype) != values) and (not holder.dtype.startswith("float"))
        ):
            raise ValueError(
                f"test[{name!r}] must be like the model's: {holder.ndim}-d, of {holder.dtype}."
            )
        replacements[holder] = holder.type.make_constant(values.astype(holder.dtype))
        replacements |= _lengths(model, name, values.shape)
    return replacements


def _lengths(model: pm.Model, name: str, shape: tuple[int, ...]) -> dict[Any, Any]:
    dims = zip(model.named_vars_to_dims.get(name, ()), shape, strict=False)
    lengths = {model.dim_lengths[dim]: length for dim, length in dims if dim is not None}
    return {x: x.type.make_constant(np.asarray(n, x.dtype)) for x, n in lengths.items()}


def _check_covariates(model: pm.Model, term: Term, test: Mapping[str, Any], rows: int) -> None:
    """Refuse to pair new responses with the old rows' covariates."""
    own = len(term.observed)
    holder = set(ancestors([model.rvs_to_values[model[term.name]]]))
    for x in ancestors(term.inputs, blockers=model.free_RVs):
        if x.owner is not None or x in holder or not getattr(x, "ndim", 0):
            continue
        length = len(test[x.name] if x.name in test else evaluate(x))
        if len(evaluate(x)) == own > 1 and length != rows:
            what = f"the test values of {x.name!r}" if x.name else "its covariates, held in pm.Data"
            raise ValueError(
                f"`test` has {rows} rows of {term.name!r}, so it needs as many of {what}."
            )
