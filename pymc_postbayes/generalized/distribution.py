"""Declaring a loss in a model: ``Generalized`` and ``LossPotential``."""

from collections.abc import Collection, Sequence
from typing import Any

import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size, convert_dims, shape_from_dims
from pymc.util import check_dist_not_registered, get_random_generator
from pytensor.graph.basic import Variable
from pytensor.tensor import TensorVariable

from pymc_postbayes._data import as_values
from pymc_postbayes._model import Parameters, evaluate
from pymc_postbayes.generalized import variable
from pymc_postbayes.generalized.install import install
from pymc_postbayes.generalized.settings import Settings
from pymc_postbayes.generalized.simulation.laws import is_simulator
from pymc_postbayes.generalized.template import Template, is_random, without_draws
from pymc_postbayes.generalized.term import ZERO, Term
from pymc_postbayes.generalized.terms import untuned_terms, with_settings
from pymc_postbayes.generalized.tuning import Tuning, tune
from pymc_postbayes.losses.base import Loss


def Generalized(
    name: str,
    dist: TensorVariable,
    *,
    loss: Loss,
    observed: Any,
    learning_rate: float | str = "auto",
    weights: Any = None,
    simulations: int | None = None,
    target: str = "ideal",
    dims: str | Sequence[str | None] | None = None,
    random_seed: Any = None,
) -> TensorVariable:
    """An observed variable that a loss fits, in place of its likelihood.

    The posterior is ``prior * exp(-learning_rate * n * D(observed, dist))``. Forward sampling
    draws from ``dist``. The loss is tuned here and now, so declare its parameters first.

    Parameters
    ----------
    name
        The variable's name. What is tuned is held in ``pm.Data`` named ``<name>_learning_rate``,
        ``<name>_bandwidth`` and ``<name>_settings``.
    dist
        Any ``.dist(...)``: built in, ``pm.CustomDist`` or ``pm.Simulator``.
    loss
        The discrepancy D, such as ``pb.MMD(outliers=0.25)``.
    observed
        The data, as any array or ``pm.Data``.
    learning_rate
        ``"auto"`` gives the posterior the sampling covariance of the loss's minimiser. A number
        gives exactly the posterior above.
    weights
        Each row's frequency.
    simulations
        The number of simulations or quadrature nodes. By default, enough to match the exact loss.
    target
        ``"ideal"`` is the posterior of the exact loss. ``"averaged"`` averages the exponential
        over fresh sets of ``simulations`` draws.
    dims
        Names of the axes.
    random_seed
        Seeds the fixed noise of a simulator.

    Examples
    --------
    >>> with pm.Model():  # doctest: +SKIP
    ...     mu = pm.Normal("mu", 0, 10)
    ...     pb.Generalized("y", pm.Normal.dist(mu, 1), loss=pb.MMD(), observed=y)
    ...     result = pm.sample()
    """
    model = pm.modelcontext(None)
    name = model.name_for(name)
    if not (isinstance(dist, TensorVariable) and is_random(dist)):
        raise TypeError(
            f"The dist of {name!r} must come from .dist(), as pm.Normal.dist(0, 1) does."
        )
    check_dist_not_registered(dist)
    values = as_values(name, evaluate(observed) if isinstance(observed, Variable) else observed)
    if not isinstance(observed, Variable):
        observed = pt.as_tensor(values.astype(dist.dtype))
    if not dist.dtype.startswith("float"):
        as_values(name, values, whole=True)
    dist = _sized(name, dist, observed, values.shape, dims, model)

    settings = make_settings(name, loss, learning_rate, simulations, target, random_seed)
    rv = declare(name, dist, model.root.basic_RVs, settings, weights)
    parameters, tuning = _tune_with(model.root, variable.read(rv, observed))
    rv = model.register_rv(rv, name, observed=observed, dims=convert_dims(dims))
    install(parameters, tuning)
    return rv


def LossPotential(
    name: str,
    losses: TensorVariable,
    *,
    learning_rate: float | str = "auto",
    weights: Any = None,
    dims: str | Sequence[str | None] | None = None,
) -> TensorVariable:
    """A Gibbs posterior from any losses: adds ``-learning_rate * losses.sum()`` to the log-density.

    Parameters
    ----------
    name
        The potential's name. Its rate is held in ``pm.Data`` named ``<name>_learning_rate``.
    losses
        One loss for each independent observation, as a PyTensor vector.
    learning_rate, weights
        As in :func:`Generalized`.
    dims
        Names of the axes of ``losses``.

    Examples
    --------
    >>> with pm.Model():  # doctest: +SKIP
    ...     median = pm.Normal("median", 0, 10)
    ...     pb.LossPotential("absolute", abs(y - median))
    """
    model = pm.modelcontext(None)
    name = model.name_for(name)
    losses = pt.as_tensor_variable(losses).astype("float64")
    if losses.ndim == 0:
        raise ValueError(f"The losses of {name!r} are one number. Pass one for each observation.")
    settings = Settings(None, learning_rate)
    settings.check(name)
    record = variable.Record(name, settings, None, None)
    potential = variable.apply(record, [losses, _ONE, _as_weights(name, weights), ZERO])
    parameters, tuning = _tune_with(model.root, variable.read(potential, None))
    potential = pm.Potential(name, potential, model=model, dims=convert_dims(dims))
    install(parameters, tuning)
    return potential


_ONE = pt.constant(1.0, dtype="float64")


def make_settings(
    name: str, loss: Any, learning_rate: Any, simulations: Any, target: str, random_seed: Any
) -> Settings:
    if not isinstance(loss, Loss):
        raise TypeError(f"The loss of {name!r} is {loss!r}. Pass a loss object, such as pb.MMD().")
    seed = 0 if random_seed is None else int(get_random_generator(random_seed).integers(2**31))
    settings = Settings(loss, learning_rate, simulations, target, seed)
    settings.check(name)
    return settings


def declare(
    name: str,
    dist: TensorVariable,
    variables: Collection[Variable],
    settings: Settings,
    weights: Any,
) -> TensorVariable:
    """Wrap ``dist``, over a model's ``variables``, in a generalised variable yet to be tuned."""
    template, inputs = Template.cut(dist, variables)
    record = variable.Record(name, settings, template, settings.loss)
    return variable.apply(record, [*inputs, _ONE, _as_weights(name, weights), ZERO])


def _as_weights(name: str, weights: Any) -> TensorVariable:
    if weights is None or isinstance(weights, Variable):
        return _ONE if weights is None else weights
    return pt.as_tensor(as_values(f"weights of {name}", weights))


def _tune_with(model: pm.Model, term: Term) -> tuple[Parameters, Tuning]:
    """Tune the model as if it held ``term``, so that a refusal leaves it unchanged."""
    parameters = Parameters(model)
    return parameters, tune(parameters, [*untuned_terms(model), with_settings(term, term.settings)])


def _sized(
    name: str,
    dist: TensorVariable,
    observed: TensorVariable,
    shape: tuple[int, ...],
    dims: Any,
    model: pm.Model,
) -> TensorVariable:
    """Give ``dist`` the data's shape. One that has it already keeps following its parameters."""
    own = tuple(map(int, evaluate(without_draws([dist.shape])[0])))
    dims = convert_dims(dims)
    named = dims and all(dim in model.dim_lengths for dim in dims)
    wanted = shape_from_dims(dims, model) if named else tuple(observed.shape)
    if named and tuple(map(int, evaluate(list(map(pt.as_tensor, wanted))))) != shape:
        raise ValueError(f"{name!r} has shape {shape}, which does not fit its dims {dims}.")
    if own == shape:
        return dist
    batch = len(shape) - dist.owner.op.ndim_supp
    fits = len(own) <= len(shape) and all(
        a in (1, b) for a, b in zip(own[::-1], shape[::-1], strict=False)
    )
    if batch < 0 or not (fits or is_simulator(dist)):
        raise ValueError(
            f"{name!r} has shape {shape}, but its distribution has shape {own}. "
            "Give the parameters one value for each row, or one for all."
        )
    return change_dist_size(dist, wanted[:batch])
