"""Checks on a tuned loss: enough atoms, and a posterior that the flat does not swallow."""

import warnings
from collections.abc import Sequence

import numpy as np
from pymc.distributions.custom import CustomDistRV
from scipy.special import logsumexp

from pymc_postbayes._data import Array
from pymc_postbayes._evaluate import draw
from pymc_postbayes._model import Parameters, quick_function
from pymc_postbayes._optimize import Function, Minimum, along, as_matrix, rank, variances
from pymc_postbayes.generalized.objective import TermFunction

MAX_NODES = 16384
MAX_CELLS = 2e7  # rows times nodes, in a regression


def doubled_if_off(function: TermFunction, rate: float, theta: Array) -> TermFunction:
    """``function`` with twice the nodes, if those put its value at ``theta`` nats higher."""
    term, law = function.term, function.term.law
    if term.route != "quadrature" or law is None or not term.settings or term.fixed_nodes:
        return function
    finer = TermFunction(function.parameters, term.rebuilt(nodes=2 * law.nodes))
    off = rate * (finer.value(theta) - function.value(theta)) > 1 + 0.01 * term.data.size
    return (
        finer
        if off and 2 * law.nodes * len(term.data.values) <= MAX_CELLS and law.nodes < 512
        else function
    )


def with_enough_atoms(function: TermFunction, theta: Array, basis: Array) -> TermFunction:
    """Double the atoms until doubling them again would move the posterior by under 0.04 sd."""
    term, parameters = function.term, function.parameters
    if term.route in ("closed form", "black box") or not term.settings or term.fixed_nodes:
        return function
    size = rank(basis)
    steps = np.random.default_rng(0).standard_normal((3, size))
    steps *= np.sqrt(size) / np.linalg.norm(steps, axis=1, keepdims=True)
    points = [theta] + [theta + along(basis, s * step) for step in steps for s in (1, -1)]

    def rises(candidate: TermFunction) -> Array:
        values = np.array([candidate.value(x) for x in points])
        return values[1:] - values[0]

    coarse = rises(function)
    while (law := function.term.law) is not None:
        finer = TermFunction(parameters, term.rebuilt(nodes=2 * law.nodes))
        fine = rises(finer)
        rate = size / 2 / abs(fine.mean())  # the rate at which ``basis`` is the posterior's
        rate = rate if term.settings.auto else max(rate, np.sqrt(rate * term.rate))
        error = rate * np.sqrt(np.mean((fine - coarse) ** 2) / size)
        rows = 1 if law.identical else len(term.data.values)
        at_limit = (
            2 * law.nodes >= (MAX_NODES if law.identical else 1024)
            or 4 * law.nodes * rows > MAX_CELLS
        )
        if error < 0.04:
            break
        function, coarse = finer, fine
        if at_limit and error < 0.25:  # what doubling left is well under this
            break
        if at_limit:
            raise ValueError(
                f"The loss of {term.name!r} still moves the posterior by {error:.2g} sd at "
                f"{2 * law.nodes} nodes. Its law may be far wider than the bandwidth, or too "
                "heavy-tailed for this loss. Model the logarithm of widely spread data, give a "
                "larger bandwidth, use another loss, or set `simulations` yourself."
            )
    _require_unit_mass(function, theta)
    return function


def _require_unit_mass(function: TermFunction, theta: Array) -> None:
    term, parameters = function.term, function.parameters
    if (
        term.law is None
        or term.route != "quadrature"
        or not isinstance(term.law.family, CustomDistRV)
    ):
        return
    total = parameters.express(term.on_model(term.law.atoms().masses.sum(axis=-1)))
    mass = float(np.median(quick_function([parameters.vector], total)(theta)))
    if not 0.9 < mass < 1.1:
        raise ValueError(
            f"The density of {term.name!r} integrates to {mass:.3g} near the data, not one. "
            "Without its constant, use pb.KSD() or, for counts, pb.DiscreteFisher()."
        )


def warn_if_flat(
    parameters: Parameters, losses: Function, mode: Minimum, names: Sequence[str]
) -> None:
    """Warn if much of the posterior lies away from ``mode``, where bounded ``losses`` are flat.

    The mass near the mode is Laplace's; that of the rest is an average over draws from the prior.
    """
    basis = as_matrix(mode.basis)
    moving = variances(basis) > 0
    scale = np.sqrt(variances(basis))[moving]
    basis = basis[moving] / scale[:, None]
    volume = np.linalg.slogdet(basis)[1] + np.log(scale).sum() + len(basis) / 2 * np.log(2 * np.pi)
    near = volume - mode.value
    try:
        draws = draw(parameters.rvs, 100, np.random.default_rng(0))
    except NotImplementedError:  # an improper prior has no draws
        return
    with np.errstate(all="ignore"):
        thetas = parameters.unconstrain(
            {rv.name: x for rv, x in zip(parameters.rvs, draws, strict=True)}
        )
        distances = np.linalg.solve(basis, ((thetas - mode.theta)[:, moving] / scale).T)
    heights = []
    for theta in thetas[np.linalg.norm(distances, axis=0) > 5 + np.sqrt(len(basis))]:
        try:
            heights.append(np.nan_to_num(-losses(theta)[0], nan=-np.inf))
        except ValueError:  # a simulator that fails far from the data
            continue
        if len(heights) == 5 and max(heights) < near - 50:
            return
    # The median keeps one lucky draw near the data from counting as the flat.
    far = np.median(heights) + np.log(len(heights) / len(thetas)) if heights else -np.inf
    share = np.exp(far - logsumexp([far, near]))
    if share > 0.05:
        warnings.warn(
            f"About {share:.0%} of the generalised posterior lies far from the data, where the "
            f"loss of {', '.join(map(repr, names))} is flat: the data are too few for so vague a "
            "prior. Chains may wander there, or miss it. Use a tighter prior, or an unbounded "
            "loss such as pb.Energy().",
            stacklevel=2,
        )
