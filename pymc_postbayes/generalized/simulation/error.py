"""How far simulating a loss has moved a posterior from the exact loss's."""

import contextlib
import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from pytensor.tensor import TensorVariable

from pymc_postbayes._data import Array
from pymc_postbayes._model import Parameters, quick_function
from pymc_postbayes.generalized.simulation.pilot import (
    SHIFT,
    WIDENING,
    Noise,
    TooNoisy,
    run_pilot,
)
from pymc_postbayes.generalized.simulation.step import count_name
from pymc_postbayes.generalized.simulation.target import Plan, Target
from pymc_postbayes.generalized.term import Term
from pymc_postbayes.generalized.terms import read_terms

_SITES = 128  # draws at which a black box's noise is measured
_DRAWS = 500  # draws at which a smooth simulator is refined
_REFERENCE = 2000  # draws of the exact loss's posterior, where it must be sampled


def simulation_error(result: Any, *, model: pm.Model | None = None) -> pd.DataFrame:
    """Measure how far simulation has moved and widened a posterior, against the exact loss.

    A small error is found by reweighting the draws, and a large one by sampling the exact
    loss's posterior. Either takes less time than the fit did.

    Parameters
    ----------
    result
        What ``pm.sample`` returned for ``model``.
    model
        The model with the ``Generalized`` variables; by default, the enclosing one.

    Returns
    -------
    pandas.DataFrame
        A row for each element of each free variable. ``shift`` is the posterior mean less the
        exact loss's, in the latter's sds, and ``inflation`` is the ratio of their sds.
        ``simulations`` would bring these within 0.05 and 4%. It is the number used if that
        suffices, and zero if no loss is simulated.

    Examples
    --------
    .. code-block:: python

        with pb.generalize(model, target="averaged", simulations=100):
            result = pm.sample()
            pb.simulation_error(result)
    """
    model = pm.modelcontext(model)
    terms = read_terms(model)
    if not any(term.settings for term in terms):
        raise ValueError("This model has no loss. Pass the generalised model that was sampled.")
    posterior = result["posterior"]
    if "method" in posterior.attrs:
        raise ValueError(
            f"This is a {posterior.attrs['method']} posterior. Pass a result of pm.sample."
        )
    if missing := [rv.name for rv in model.free_RVs if rv.name not in posterior]:
        raise ValueError(f"The result has no draws of {missing}. Sample without `var_names`.")
    arrays = [posterior[rv.name].transpose("chain", "draw", ...) for rv in model.free_RVs]
    parameters = Parameters(model)
    thetas = parameters.unconstrain({x.name: np.concatenate(x.values) for x in arrays})

    labels = pd.Index([label for x in arrays for label in _labels(x)], name="parameter")
    shift, inflation, needed = np.zeros(len(labels)), np.ones(len(labels)), np.zeros(len(labels))
    for route, measure in (("simulated", _refined), ("black box", _resimulated)):
        if any(term.route == route for term in terms):
            own = measure(parameters, terms, thetas, result)
            shift, inflation, needed = shift + own[0], inflation * own[1], np.fmax(needed, own[2])
    table = {"shift": shift, "inflation": inflation, "simulations": np.ceil(needed).astype(int)}
    return pd.DataFrame(table, index=labels)


def _refined(
    parameters: Parameters, terms: Sequence[Term], thetas: Array, result: Any
) -> tuple[Array, Array, Array]:
    """The error of smooth simulators' fixed noise, against sixteen times as much of it."""
    smooth = [(term, term.law.nodes) for term in terms if term.law and term.route == "simulated"]
    thetas = _some(thetas, _DRAWS)
    values = _values(parameters, thetas)

    def logps(factor: int) -> Array:
        finer = [term.rebuilt(nodes=factor * nodes) for term, nodes in smooth]
        function = quick_function([parameters.vector], _factors(parameters, finer))
        return np.array([sum(function(theta)) for theta in thetas])

    used, exact = logps(1), logps(16)
    truth = _moments(values, exact - used)
    errors = _errors(_moments(values), truth)
    factors = np.where(_ratio(*errors) <= 1, 1, 16)
    for factor in (2, 4, 8):
        if factors.max() == 16:
            ratio = _ratio(*_errors(_moments(values, logps(factor) - used), truth))
            factors = np.where(ratio <= 1, np.minimum(factors, factor), factors)
    return *errors, factors * max(nodes for _, nodes in smooth)


def _resimulated(
    parameters: Parameters, terms: Sequence[Term], thetas: Array, result: Any
) -> tuple[Array, Array, Array]:
    """The error of black boxes' averaged estimates, which falls as one over their number."""
    target, rng = _target(parameters, terms), np.random.default_rng(0)
    plans = [Plan(_count(result, source.simulator.name)) for source in target.sources]
    some = _some(thetas, _SITES)
    sites, values = [target.at(theta) for theta in some], _values(parameters, some)
    for source, params in zip(target.sources, target.at(np.median(thetas, 0)).params, strict=True):
        source.simulator.examine(params)
    excess = sum(Noise.measure(sites, plans, i, rng).excess for i in range(len(plans)))
    errors = _errors(_moments(values), _moments(values, -np.asarray(excess)))
    if _ratio(*errors).max() > 2.5:  # too far for the second-order expansion behind the weights
        with contextlib.suppress(TooNoisy):
            exact = _exact_draws(parameters, terms, thetas, rng)
            errors = _errors(*(_moments(_values(parameters, x)) for x in (thetas, exact)))
    return *errors, np.maximum(_ratio(*errors), 1) * max(plan.count for plan in plans)


def _exact_draws(
    parameters: Parameters, terms: Sequence[Term], thetas: Array, rng: np.random.Generator
) -> Array:
    ideal = [
        term.rebuilt(nodes=None, settings=replace(term.settings, target="ideal", simulations=None))
        if term.settings and term.route == "black box"
        else term
        for term in terms
    ]
    ideal = [
        new.rebuilt(nodes=8 * new.law.nodes)
        if new is not old and new.law and new.route != "black box"
        else new
        for new, old in zip(ideal, terms, strict=True)
    ]
    target, scales = _target(parameters, ideal), thetas.std(axis=0)
    walk = run_pilot(target, np.median(thetas, axis=0), np.diag(np.where(scales > 0, scales, 1)))
    draws = []
    for _ in range(_REFERENCE):
        walk.advance(target, rng, walk.repeats)
        draws.append(target.split(walk.position)[0])
    return np.array(draws)


def _factors(parameters: Parameters, terms: Sequence[Term]) -> list[TensorVariable]:
    return parameters.express([-t.rate * t.objective(t.with_data(t.total)) for t in terms])


def _target(parameters: Parameters, terms: Sequence[Term]) -> Target:
    factors = [parameters.log_prior(), *_factors(parameters, terms)]
    whole = parameters.indices(parameters.discrete)
    return Target(factors, {parameters.vector: parameters.start}, whole)


def _count(result: Any, name: str) -> int:
    if "sample_stats" not in result or count_name(name) not in result["sample_stats"]:
        raise ValueError(
            f"The result does not record how {name!r} was simulated. "
            "Pass what pm.sample returned for this model."
        )
    return int(result["sample_stats"][count_name(name)].max())


def _some(thetas: Array, count: int) -> Array:
    return thetas[np.linspace(0, len(thetas) - 1, min(count, len(thetas))).astype(int)]


def _values(parameters: Parameters, thetas: Array) -> Array:
    """A column for each element of each free variable, on its own scale."""
    draws = parameters.constrain(thetas, [rv.name for rv in parameters.rvs])
    return np.column_stack([x.reshape(len(thetas), -1) for x in draws.values()])


def _moments(values: Array, log_weights: Array | None = None) -> tuple[Array, Array]:
    weights = None if log_weights is None else np.exp(log_weights - log_weights.max())
    mean = np.average(values, axis=0, weights=weights)
    return mean, np.sqrt(np.average((values - mean) ** 2, axis=0, weights=weights))


def _errors(found: tuple[Array, Array], exact: tuple[Array, Array]) -> tuple[Array, Array]:
    moving = exact[1] > 0
    sd = np.where(moving, exact[1], 1)
    return (found[0] - exact[0]) / sd, np.where(moving, found[1] / sd, 1)


def _ratio(shift: Array, inflation: Array) -> Array:
    """The error over the tolerated one."""
    return np.maximum(np.abs(shift) / SHIFT, np.abs(inflation**2 - 1) / WIDENING)


def _labels(draws: Any) -> list[str]:
    """ArviZ's names for a variable's elements."""
    elements = itertools.product(*(draws[dim].values for dim in draws.dims[2:]))
    return [f"{draws.name}[{', '.join(map(str, x))}]" if x else draws.name for x in elements]
