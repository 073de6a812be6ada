"""Tuning a model's losses: bandwidths, atoms, rates, and where chains start. Nothing is changed."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import repeat

import numpy as np
import pymc as pm

from pymc_postbayes._data import Array
from pymc_postbayes._model import Parameters, parents
from pymc_postbayes._optimize import DENSE_LIMIT, Function, Minimum, minimize, probe, variances
from pymc_postbayes.generalized import typical
from pymc_postbayes.generalized.accuracy import doubled_if_off, warn_if_flat, with_enough_atoms
from pymc_postbayes.generalized.modes import FAINT, search
from pymc_postbayes.generalized.objective import (
    TermFunction,
    adjust,
    blocks_of,
    combine,
    prior_function,
)
from pymc_postbayes.generalized.pilot import Pilot, nats_per_unit, residuals
from pymc_postbayes.generalized.sandwich import Spread, confined, spread_at
from pymc_postbayes.generalized.settings import Calibration
from pymc_postbayes.generalized.term import Term
from pymc_postbayes.losses.log import LogLoss


@dataclass(eq=False)
class Tuning:
    """The tuned terms and their calibrations; and a start, with a scale that is zero where none."""

    functions: list[TermFunction]
    calibrations: list[Calibration]
    start: Array
    scale: Array
    spreads: dict[str, Spread] = field(default_factory=dict)
    modes: Sequence[Minimum] = ()  # of the losses alone, the best first, if they were sought

    @property
    def losses(self) -> Function:
        """Minus the log-density of all terms together."""
        pairs = zip(self.functions, self.calibrations, strict=True)
        return combine([(c.rate, adjust(f, c.adjustment)) for f, c in pairs])


def needs_tuning(term: Term) -> bool:
    """Whether anything is to be chosen. A tempered likelihood or potential is taken as it is."""
    return term.settings is not None and (
        term.settings.auto or not (term.loss is None or isinstance(term.loss, LogLoss))
    )


def tune(parameters: Parameters, terms: Sequence[Term]) -> Tuning:
    """Tune ``terms``, which hold the losses as the user gave them."""
    functions = [TermFunction(parameters, term) for term in terms]
    for function in functions:
        _check(function)
    if not any(map(needs_tuning, terms)):
        return Tuning(functions, [*map(_given, terms)], parameters.start, np.zeros(parameters.size))
    read = [rv for f in functions for rv in f.rvs]
    hyper = typical.hyperparameters(parameters, functions)
    prior = prior_function(parameters, {*read, *hyper})
    blocks = blocks_of(parameters, [*read, *hyper])

    reason = _no_minimiser(functions, bool(hyper))
    tuning = None if reason else _at_minimiser(parameters, terms, prior, blocks)
    if tuning is None:
        reason = reason or "the loss alone does not determine every parameter"
        tuning = _at_typical_points(parameters, terms, prior, blocks, hyper, reason)
    if not hyper and blocks:
        _settle_start(parameters, tuning, prior, blocks)
    return tuning


def _check(function: TermFunction) -> None:
    term, parameters = function.term, function.parameters
    if not needs_tuning(term):
        return
    if not term.independent:
        raise ValueError(
            f"The values of {term.name!r} depend on one another, as in a time series or a Gaussian "
            'process, but "auto" and every loss but the log loss assume independent rows. '
            "Use pb.LogLoss() with a number as learning_rate."
        )
    if not _is_auto(term):
        return
    if discrete := [
        rv.name for rv in parents(parameters.model, term.inputs) if rv in parameters.discrete
    ]:
        raise ValueError(
            f'learning_rate="auto" of {term.name!r} needs continuous parameters, but {discrete} '
            "take whole numbers. Marginalise them out, or pass a number as learning_rate."
        )
    values = term.data.values[term.data.weights > 0]
    if not function.rvs or (values == values[0]).all():
        cause = "its values are all equal" if function.rvs else "it has no free parameter"
        raise _cannot_calibrate(term, cause)


def _cannot_calibrate(term: Term, cause: str) -> ValueError:
    bandwidth = (
        ", and a bandwidth to the loss" if getattr(term.loss, "bandwidth", 0) is None else ""
    )
    return ValueError(
        f'learning_rate="auto" has no sampling variation to match for {term.name!r}: {cause}. '
        f"Pass a number as learning_rate{bandwidth}."
    )


def _is_auto(term: Term) -> bool:
    return term.settings is not None and term.settings.auto


def _labels(term: Term) -> bool:
    """Whether a bounded loss meets a regression on a few classes."""
    if not (term.law and term.loss and term.loss.bounded) or term.law.identical:
        return False
    return isinstance(term.law.family, pm.Bernoulli | pm.Binomial | pm.Categorical)


def _given(term: Term) -> Calibration:
    return Calibration(term.rate, "given", "the user set the rate")


def _no_minimiser(functions: Sequence[TermFunction], hierarchical: bool) -> str | None:
    """Why the covariance of the minimiser cannot be estimated, if that is plain beforehand."""
    sizes = [(len(f.parameters.indices(f.rvs)), f.term) for f in functions]
    if hierarchical or any(size > DENSE_LIMIT for size, _ in sizes):
        return "the model has latent effects"
    if any(_is_auto(term) and term.data.size < max(10, 3 * size) for size, term in sizes):
        return "the rows are too few to estimate a covariance"
    return None


def _tuned(parameters: Parameters, term: Term, theta: Array) -> TermFunction:
    if term.loss is None or term.law is None or not needs_tuning(term):
        return TermFunction(parameters, term)
    # A loss of unnormalised densities cannot tell their centres.
    sample = residuals(parameters, term, theta) if term.loss.normalized else term.data
    with term.naming():
        return TermFunction(parameters, term.rebuilt(loss=term.loss.tuned(sample, term.law)))


def _bandwidth(function: TermFunction) -> float:
    bandwidth = getattr(function.term.loss, "bandwidth", None)
    return 0.0 if bandwidth is None else float(np.mean(bandwidth))


def _at_minimiser(
    parameters: Parameters, terms: Sequence[Term], prior: Function, blocks: Sequence[np.ndarray]
) -> Tuning | None:
    faint = combine([(FAINT, prior)])
    pilot = Pilot(parameters, terms, faint, blocks)
    starts = [fit for fit, _ in pilot.fits()]
    marks = [
        pilot.mislabelled(k, starts[0]) if _is_auto(term) and _labels(term) else None
        for k, term in enumerate(terms)
    ]
    if any(mark is not None for mark in marks):
        terms = [term.rebuilt(ignored=mark) for term, mark in zip(terms, marks, strict=True)]
        starts = [fit for fit, _ in Pilot(parameters, terms, faint, blocks).fits()]
    functions = [_tuned(parameters, term, starts[0].theta) for term in terms]
    rates = [nats_per_unit(f, starts[0].theta) for f in functions]

    def objective() -> Function:
        return combine([*zip(rates, functions, strict=True), (1.0, faint)])

    mode, *others = search(objective(), starts, functions)
    # A search is drawn to wherever too few nodes understate a loss.
    while (finer := [*map(doubled_if_off, functions, rates, repeat(mode.theta))]) != functions:
        functions = finer
        mode, *others = search(objective(), starts, functions)
    if mode.converged and any(term.law and not term.law.identical for term in terms):
        # A flexible likelihood can hide outliers from the pilot, which inflates its residuals.
        again = [_tuned(parameters, term, mode.theta) for term in terms]
        if any(_bandwidth(a) < 0.75 * _bandwidth(f) for a, f in zip(again, functions, strict=True)):
            functions, rates = again, [nats_per_unit(f, mode.theta) for f in again]
            mode = minimize(objective(), mode.theta, basis=mode.basis)
    if not np.isfinite(mode.value):
        raise ValueError(
            f"The loss of {', '.join(repr(t.name) for t in terms)} is not finite near the data. "
            "Check that the distribution allows every observed value."
        )
    if not mode.converged and any(map(_is_auto, terms)):
        return None
    if mode.converged:
        refined = [with_enough_atoms(f, mode.theta, mode.basis) for f in functions]
        if refined != functions:
            functions = refined
            mode = minimize(objective(), mode.theta, basis=mode.basis, kinked=_kinked(terms))

    tuning = Tuning(functions, [], mode.theta, np.sqrt(variances(mode.basis)), {}, [mode, *others])
    for function, rate in zip(functions, rates, strict=True):
        term, own = function.term, mode
        if not _is_auto(term):
            tuning.calibrations.append(_given(term))
            continue
        if len(terms) > 1:
            alone = combine([(rate, function), (1.0, faint)])
            moving = blocks_of(parameters, function.rvs)
            own = minimize(alone, mode.theta, blocks=moving, kinked=_kinked([term]))
        if (spread := spread_at(function, own, rate)) is None:
            return None
        tuning.spreads[term.name] = spread
        bias, share = confined(function, spread, _labels(term))
        tuning.calibrations.append(spread.calibration(term.settings.method, bias, share))  # type: ignore[union-attr]
    return tuning


def _at_typical_points(
    parameters: Parameters,
    terms: Sequence[Term],
    prior: Function,
    blocks: Sequence[np.ndarray],
    hyper: Sequence[object],
    reason: str,
) -> Tuning:
    held = set(parameters.indices(hyper))
    effects = [block for block in blocks if block[0] not in held]
    pilot = Pilot(parameters, terms, prior, effects, thorough=not hyper)
    fit, weights = pilot.fits()[0]
    draws, scales = typical.wander(pilot.objective(fit.theta, weights), fit.theta, blocks, 30)
    functions = [_tuned(parameters, term, draws[-1]) for term in terms]
    functions = [with_enough_atoms(f, draws[-1], scales) for f in functions]

    reason += ", so curvature and score variance are matched at typical points"
    ratios = {f: typical.group_ratios(f, draws, scales) for f in functions if _is_auto(f.term)}
    tuning = Tuning(functions, [], draws[-1] if hyper else fit.theta, scales)
    for f in functions:
        if f not in ratios:
            tuning.calibrations.append(_given(f.term))
        elif np.isfinite(main := next(iter(ratios[f].values()))):
            tuning.calibrations.append(Calibration(1 / main, "magnitude", reason))
        else:
            raise _cannot_calibrate(f.term, "its rows' losses do not vary, or have no curvature")
    posterior = combine([(1.0, tuning.losses), (1.0, prior)])
    if not hyper:
        tuning.start = centre = search(posterior, [fit], functions)[0].theta
    else:
        draws, tuning.scale = typical.wander(posterior, tuning.start, blocks, 40)
        tuning.start, centre = draws[-1], draws.mean(axis=0)
    for k, f in enumerate(functions):
        if f in ratios and f.term.settings.method != "magnitude":  # type: ignore[union-attr]
            tuning.calibrations[k] = typical.stretched(ratios[f], centre, reason)
    return tuning


def _settle_start(
    parameters: Parameters, tuning: Tuning, prior: Function, blocks: Sequence[np.ndarray]
) -> None:
    """Move the start to the posterior's mode, and scale it by the conditional sds there."""
    terms = [f.term for f in tuning.functions]
    posterior = combine([(1.0, tuning.losses), (1.0, prior)])
    bounded = [term for term in terms if term.loss and term.loss.bounded]
    few = bounded and sum(term.data.size for term in terms) < 100 * sum(map(len, blocks)) + 500
    scale = probe(posterior, tuning.start, blocks, tuning.scale)
    mode = minimize(posterior, tuning.start, basis=scale, whiten=bool(few), tolerance=0.01)
    moved = np.abs(mode.theta - tuning.start) > scale
    tuning.start = mode.theta
    tuning.scale = probe(posterior, mode.theta, blocks, scale) if moved.any() else scale
    if bounded and (few or not all(map(_is_auto, bounded))) and len(scale) <= DENSE_LIMIT:
        warn_if_flat(parameters, tuning.losses, mode, [term.name for term in bounded])


def _kinked(terms: Sequence[Term]) -> bool:
    return any(term.kinked for term in terms)
