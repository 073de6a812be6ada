"""The minima of a loss, which may be several and lie in a flat landscape."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pymc_postbayes._model import Parameters
from pymc_postbayes._optimize import Function, Minimum, minimize, probe, rank, variances
from pymc_postbayes.generalized.objective import TermFunction, blocks_of, combine, prior_function
from pymc_postbayes.generalized.pilot import Pilot, nats_per_unit
from pymc_postbayes.generalized.term import Term

# The prior's weight in a search for the loss's own minimum: enough to keep its walls, and to keep
# a minimum at infinity finite.
FAINT = 1e-5


def find_modes(
    parameters: Parameters, terms: Sequence[Term], *, prior: bool = False
) -> list[Minimum]:
    """Distinct minima of the terms' summed losses, the best first.

    Without ``prior``, only the variables that the losses read move, and each loss is scaled to
    roughly nats by :func:`nats_per_unit`. With it, all move, and each has its own ``rate``.
    """
    functions = [TermFunction(parameters, term) for term in terms]
    read = [rv for f in functions for rv in f.rvs]
    continuous = [rv for rv in parameters.rvs if rv not in parameters.discrete]
    moving = continuous if prior else read
    blocks = blocks_of(parameters, moving)
    penalty = combine([(1.0 if prior else FAINT, prior_function(parameters, moving))])
    starts = [fit for fit, _ in Pilot(parameters, terms, penalty, blocks).fits()]
    rates = [f.term.rate if prior else nats_per_unit(f, starts[0].theta) for f in functions]
    objective = combine([*zip(rates, functions, strict=True), (1.0, penalty)])
    return search(objective, starts, functions)


def search(
    objective: Function, starts: Sequence[Minimum], functions: Sequence[TermFunction]
) -> list[Minimum]:
    """Descend from each of ``starts`` and from some points around the best."""
    terms, parameters = [f.term for f in functions], functions[0].parameters
    kinked = any(term.kinked for term in terms)

    def descend(theta: np.ndarray, basis: np.ndarray) -> Minimum:
        return minimize(objective, theta, basis=basis, whiten=False, kinked=kinked, tolerance=0.03)

    def polish(mode: Minimum) -> Minimum:
        fine = minimize(objective, mode.theta, basis=mode.basis, kinked=kinked)
        # Noise can lead a search astray along a direction that is nearly flat.
        return fine if not fine.value > mode.value + 20 else replace(mode, converged=False)

    found = [descend(start.theta, start.basis) for start in starts]
    best = min(found, key=_height)
    size, rng = max(rank(best.basis), 1), np.random.default_rng(0)
    rows = sum(term.data.size for term in terms)
    if restarts := _restarts(terms, objective(best.theta)[1] is not None, rows * size):
        moving = np.flatnonzero(variances(best.basis))
        scales = probe(objective, best.theta, list(moving[:, None]), np.sqrt(variances(best.basis)))
        # As far as an estimate would wander if it rested on a few rows.
        reach = scales * np.sqrt(rows / min(size, 4))
        constrained = parameters.constrained
        reach[constrained] = np.minimum(reach[constrained], 0.7)
        scales = np.minimum(scales, reach)
    for _ in range(restarts):
        try:
            found.append(descend(best.theta + reach * rng.standard_normal(len(reach)), scales))
        except ValueError:  # a simulator that fails far from the data
            continue

    distinct: list[Minimum] = []
    for mode in sorted(found, key=_height):
        near = (
            np.all(np.abs(mode.theta - other.theta) <= np.sqrt(variances(other.basis)))
            for other in distinct
        )
        if not distinct or (np.isfinite(mode.value) and not any(near)):
            distinct.append(mode)
    # Polish those that could matter; the rest are only on record.
    return sorted(
        (
            polish(mode) if mode is distinct[0] or mode.value < distinct[0].value + 20 else mode
            for mode in distinct
        ),
        key=_height,
    )


def _height(mode: Minimum) -> float:
    # Rounded, so that among mirror images the first one found wins on every machine.
    return round(mode.value, 2) if np.isfinite(mode.value) else np.inf


def _restarts(terms: Sequence[Term], differentiable: bool, cells: float) -> int:
    if any(term.is_mixture for term in terms):
        return 8
    if not any(term.loss is None or term.loss.bounded for term in terms):
        return 0
    return 4 if differentiable and cells < 5000 else 1 if cells < 1e5 else 0
