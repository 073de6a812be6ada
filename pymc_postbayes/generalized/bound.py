"""A PAC-Bayes certificate for a posterior's loss on new data."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from arviz_stats.base import array_stats
from pymc.distributions.custom import CustomDistRV
from pytensor.graph.traversal import ancestors
from pytensor.tensor.elemwise import CAReduce
from pytensor.tensor.extra_ops import CumOp
from scipy import optimize, special, stats

from pymc_postbayes._data import Array
from pymc_postbayes._model import Parameters, evaluate, quick_function
from pymc_postbayes.generalized.fitted import Fitted, read_fitted
from pymc_postbayes.generalized.importance import Proposal
from pymc_postbayes.generalized.limits import loss_limits
from pymc_postbayes.generalized.target import OverDraws, Target
from pymc_postbayes.generalized.term import Term
from pymc_postbayes.losses.base import Loss
from pymc_postbayes.losses.beta import BetaDivergence
from pymc_postbayes.losses.gamma import GammaDivergence

_MONTE_CARLO_SHARE = 0.1  # of delta, split among three estimates
_POINTS = 4096
_LEAST_EFFECTIVE_DRAWS = 100


@dataclass(frozen=True)
class Certificate:
    """With probability ``1 - delta`` over the data, the expected loss is at most ``bound``.

    Attributes
    ----------
    bound, empirical_risk
        The posterior's mean loss of one row, on new data and on its own, scaled to [0, 1].
    kl
        An upper confidence limit of the posterior's divergence from the prior, in nats.
    delta, n
        The chance of failure, and the number of rows.
    limits
        The losses that 0 and 1 stand for.
    loss
        The loss that is certified; None for a ``LossPotential``.
    """

    bound: float
    empirical_risk: float
    kl: float
    delta: float
    n: int
    limits: tuple[float, float]
    loss: Loss | None


def pac_bayes_bound(
    result: Any,
    *,
    model: pm.Model | None = None,
    delta: float = 0.05,
    var_name: str | None = None,
    limits: tuple[float, float] | None = None,
    random_seed: Any = 0,
) -> Certificate:
    """Bound a posterior's expected loss on new data, by the PAC-Bayes-kl inequality.

    The rows must be independent draws from one population, and the prior must have been chosen
    without them. The learning rate may come from the data. So may a bandwidth: the loss is then
    certified at the nearest power of the square root of two, and the bound pays for the choice.

    Parameters
    ----------
    result
        Draws from ``pm.sample`` or :func:`sample_variational`.
    model
        Their model; by default the enclosing one. Its loss is ``MMD``, a bounded ``LossPotential``
        or, for counts and classes, ``BetaDivergence`` or ``GammaDivergence``.
    delta
        The chance that the bound fails, Monte Carlo error included.
    var_name
        The variable whose loss to bound, where there are several.
    limits
        The least and greatest loss that any row can have, where its graph does not prove them.
    random_seed
        Seeds the estimate of the divergence.

    Returns
    -------
    Certificate
        With ``bound``, ``empirical_risk`` and ``kl``.

    References
    ----------
    Seeger (2002); Maurer (2004), A note on the PAC-Bayesian theorem.

    Examples
    --------
    >>> pb.pac_bayes_bound(pm.sample(model=robust), model=robust).bound  # doctest: +SKIP
    """
    if not (isinstance(delta, Real) and 0 < delta < 1):
        raise ValueError(f"`delta` is {delta!r}. Pass a probability between 0 and 1.")
    if not hasattr(result, "posterior"):
        raise ValueError('`result` must be one result, such as fits["generalized"].')
    if result.posterior.attrs.get("method") == "martingale":
        raise ValueError(
            "A martingale posterior has no density, so its divergence from a prior is unknown. "
            "Certify the draws of pm.sample or pb.sample_variational."
        )
    fitted = read_fitted("result", result, pm.modelcontext(model))
    parameters = fitted.target.parameters
    term, choices = _fixed_in_advance(_chosen_term(fitted.target, var_name))
    n = _count_rows(term)
    _check_prior(parameters, term)
    _check_rows_apart(parameters, term)
    low, high = _limits(parameters, term, limits)

    risks = np.empty(len(fitted.thetas))
    for draws, rows in Target(parameters, [term]).rows(0, fitted.thetas):
        scaled = (rows[:, term.data.weights > 0] - low) / (high - low)
        if not np.all(np.abs(scaled - 0.5) <= 0.5 + 1e-6):
            raise ValueError(f"Some losses of {term.name!r} lie outside the limits {low, high}.")
        risks[draws] = scaled @ term.data.weights[term.data.weights > 0] / n

    slack = _MONTE_CARLO_SHARE * delta / 3
    kl = max(float(_divergence(fitted, slack, np.random.default_rng(random_seed))), 0.0)
    budget = kl + choices + np.log(2 * np.sqrt(n) / ((1 - _MONTE_CARLO_SHARE) * delta))
    bound = invert_kl(_upper_mean(risks, fitted, slack), budget / n, towards=1.0)
    return Certificate(bound, float(risks.mean()), kl, delta, n, (low, high), term.loss)


def invert_kl(mean: float, budget: float, *, towards: float) -> float:
    """The chance nearest to ``towards`` whose Bernoulli divergence from ``mean`` is in budget."""
    mean = float(np.clip(mean, 0, 1))

    def excess(chance: float) -> float:
        kl = special.rel_entr(mean, chance) + special.rel_entr(1 - mean, 1 - chance)
        return min(kl - budget, 1.0)

    return towards if excess(towards) <= 0 else optimize.brentq(excess, mean, towards, xtol=1e-300)


def _chosen_term(target: Target, var_name: str | None) -> Term:
    terms = [term for term in target.terms if var_name in (None, term.name)]
    if len(terms) != 1:
        names = [term.name for term in target.terms]
        raise ValueError(f"Pass one of {names} as `var_name`: a bound is on one variable's loss.")
    if boxes := [term.name for term in target.terms if term.route == "black box"]:
        raise ValueError(
            f"{boxes[0]!r} is a black-box simulator, so the posterior's density is known only "
            "roughly and cannot be certified. Write it in PyTensor, with pm.CustomDist(dist=...)."
        )
    return terms[0]


def _fixed_in_advance(term: Term) -> tuple[Term, float]:
    """The nearest loss on a list that owes nothing to the data, and the nats that picking costs."""
    term = term.rebuilt(shift={}, ignored=None)  # new rows all count, at the plain parameters
    if term.loss is None or term.settings is None:
        return term, 0.0
    loss: Any = term.loss
    asked: Any = term.settings.loss
    cost = 0.0
    if getattr(asked, "bandwidth", 0) is None:
        steps = np.round(2 * np.log2(loss.bandwidth))
        # A union bound over all whole numbers of steps, with Cauchy weights.
        cost = -np.log(stats.cauchy.cdf(steps + 0.5, 0, 8) - stats.cauchy.cdf(steps - 0.5, 0, 8))
        loss = replace(loss, bandwidth=2 ** (steps / 2))
        asked = replace(asked, bandwidth=loss.bandwidth)
    if loss != asked:
        raise ValueError(
            f"The loss of {term.name!r} was tuned on the data, as {term.loss}. Give all its "
            "settings in advance."
        )
    if getattr(loss, "outliers", 0):  # the free mass is fitted to all the rows together
        loss = replace(loss, outliers=0.0)
    simulated = term.route == "simulated" and term.settings.simulations is None
    return term.rebuilt(loss=loss, nodes=_POINTS if simulated else term.nodes), float(np.sum(cost))


def _count_rows(term: Term) -> int:
    weights = term.data.weights
    if not term.independent or np.any(weights != np.round(weights)) or weights.sum() < 8:
        raise ValueError(
            f"The bound needs eight or more independent rows of {term.name!r}, with whole numbers "
            "as weights."
        )
    return int(weights.sum())


def _check_prior(parameters: Parameters, term: Term) -> None:
    model, rows = parameters.model, len(term.data.values)
    sources = [*term.inputs, *(model.rvs_to_values[rv] for rv in model.observed_RVs)]
    data = {
        x
        for x in ancestors(sources, blockers=model.free_RVs)
        if x.owner is None and getattr(x, "ndim", 0) > 0 and rows in np.shape(evaluate(x))
    }
    for rv in parameters.rvs:
        if isinstance(rv.owner.op, (pm.Flat, pm.HalfFlat, pm.ICAR, CustomDistRV)):
            raise ValueError(
                f"The prior of {rv.name!r} is not known to integrate to one. Give it a proper "
                "distribution."
            )
        if not data.isdisjoint(ancestors([rv])):
            raise ValueError(
                f"The prior of {rv.name!r} depends on the data. Choose it in advance, or on rows "
                "that the fit leaves out."
            )
    if parameters.discrete:
        raise ValueError(
            f"{parameters.discrete[0].name!r} is discrete, and the divergence from the prior is "
            "estimated for continuous parameters only. Sum it out of the model."
        )


def _check_rows_apart(parameters: Parameters, term: Term) -> None:
    """Refuse a loss that reads the other rows too, as through their mean."""
    rows = len(term.data.values)
    pooled = [
        x.owner
        for x in ancestors(term.inputs, blockers=parameters.rvs)
        if x.owner and isinstance(x.owner.op, CAReduce | CumOp)
    ]
    sources = parameters.express([node.inputs[0] for node in pooled])
    values = quick_function([parameters.vector], sources)(parameters.start)
    for node, value in zip(pooled, values, strict=True):
        shape, axis = np.array(np.shape(value)), node.op.axis
        if rows in (shape if axis is None else shape[np.array(axis, int)]):
            raise ValueError(
                f"The loss of each row of {term.name!r} reads all the rows, through {node.op}. "
                "Fix such centres and scales in advance, or on rows that the fit leaves out."
            )


def _own_limits(term: Term) -> tuple[float, float]:
    loss, discrete = term.loss, term.law is not None and term.law.discrete
    # Probabilities, unlike densities, are at most one.
    if discrete and isinstance(loss, BetaDivergence):
        return -1 / loss.beta, 1 / (1 + loss.beta)
    if discrete and isinstance(loss, GammaDivergence):
        return -1 / loss.gamma, 0.0
    return getattr(loss, "limits", None) or (-np.inf, np.inf)


def _limits(parameters: Parameters, term: Term, given: Any) -> tuple[float, float]:
    if term.loss is not None:
        low, high = _own_limits(term)
    elif given is None:
        losses = parameters.express(term.rows)
        low, high = loss_limits(losses, parameters.vector, len(term.data.values))
        if low >= 0 and high <= 1:
            low, high = 0.0, 1.0
    if given is not None:
        summed = term.loss is None or term.additive
        if not summed or np.shape(given) != (2,) or not given[0] < given[1]:
            raise ValueError(
                "`limits` takes the least and greatest possible loss of one row, for a loss that "
                "is a sum over the rows."
            )
        low, high = given
    if not np.isfinite([low, high]).all():
        remedy = "Use MMD" if term.loss else "Clip it, or pass limits=(low, high)"
        raise ValueError(
            f"The loss of {term.name!r} is not known to be a bounded score of each row, so nothing "
            f"can be certified. {remedy}."
        )
    return float(low), float(high)


def _upper_mean(values: Array, fitted: Fitted, chance: float) -> float:
    """An upper confidence limit of a posterior mean, from the draws' effective number."""
    if np.ptp(values) == 0:
        return float(values[0])
    effective = float(array_stats.ess(values.reshape(fitted.chains, -1), method="mean"))
    if not effective >= _LEAST_EFFECTIVE_DRAWS:
        raise ValueError(
            f"The result holds about {effective:.0f} effective draws, too few to certify. Draw "
            "more, and check that the chains agree."
        )
    return float(values.mean() + stats.t.isf(chance, effective) * values.std() / np.sqrt(effective))


def _divergence(fitted: Fitted, chance: float, rng: np.random.Generator) -> float:
    """An upper confidence limit of KL(posterior, prior). Potentials belong to the posterior."""
    target, thetas, parameters = fitted.target, fitted.thetas, fitted.target.parameters
    graph = pt.add(*(term.sum() for term in parameters.log_priors()), 0.0)
    [log_prior] = OverDraws(parameters.vector, [graph], cells=parameters.size)(thetas)
    unit_entropy = parameters.size * np.log(2 * np.pi * np.e) / 2
    if fitted.gaussian is not None:
        return _upper_mean(-log_prior, fitted, chance) - fitted.gaussian.log_volume - unit_entropy
    if len(thetas) <= 2 * parameters.size:
        raise ValueError("The result needs over twice as many draws as parameters. Draw more.")
    gain = _upper_mean(target.log_density(thetas) - log_prior, fitted, chance)
    proposal = Proposal.matching(thetas)
    kl = gain - _least_log_integral(target, proposal, chance, rng)
    # No distribution has more entropy than the Gaussian of its covariance.
    least = -log_prior.mean() - np.log(np.diag(proposal.root)).sum() - unit_entropy
    if kl < least - 0.3 - 5 * parameters.size**2 / len(thetas):
        raise ValueError(
            "These are not draws of the model's posterior: they are too narrow for it. Pass the "
            "model that they came from, and draws of pm.sample or pb.sample_variational."
        )
    return kl


def _least_log_integral(
    target: Target, proposal: Proposal, chance: float, rng: np.random.Generator
) -> float:
    """A lower confidence limit of the log of the posterior's normalising constant."""

    def log_weights() -> Array:
        points, density = proposal.place(rng.standard_normal((_POINTS, len(proposal.mean) + 1)))
        return np.nan_to_num(target.log_density(points) - density, nan=-np.inf, neginf=-np.inf)

    # Capping the weights only lowers their mean, and makes Chernoff's inequality apply.
    cap = np.quantile(log_weights(), 0.99)
    mean = np.exp(np.minimum(log_weights() - cap, 0)).mean()
    with np.errstate(divide="ignore"):
        return float(cap + np.log(invert_kl(mean, -np.log(chance) / _POINTS, towards=0.0)))
