"""The posterior bootstrap of a black-box simulator (Dellaporta et al. 2022).

A simulator that moves smoothly with its parameters under a fixed seed is minimised along its
gradient. A fitted surface serves the other black boxes, and any for which it gives the same draws.
"""

from collections.abc import Sequence
from functools import cached_property, partial
from itertools import product
from typing import Any

import numpy as np

from pymc_postbayes._data import Array, Sample, resamples
from pymc_postbayes._model import Parameters
from pymc_postbayes._optimize import Function, Minimum, as_matrix, minimize, rank, variances
from pymc_postbayes.generalized.objective import TermFunction, combine
from pymc_postbayes.generalized.pilot import nats_per_unit
from pymc_postbayes.generalized.simulation.pathwise import Pathwise, Tables
from pymc_postbayes.generalized.term import Term
from pymc_postbayes.losses.kernel import KernelLoss
from pymc_postbayes.martingale.fitting.surface import MOST_PARAMETERS, Surface
from pymc_postbayes.predictives.base import Population

# How far simulating may move the draws, in their sds, and the share of their variance it may add.
_SHIFT, _NOISE = 0.05, 0.04
_TRIALS = 12
_RIVALS = 20  # nats above the best mode, past which no resample prefers another


def reader(function: TermFunction, modes: Sequence[Minimum]) -> "Reader":
    """The reader for a loss without a gradient, whose full data have these ``modes``."""
    parameters, term, best = function.parameters, function.term, modes[0]
    rate = nats_per_unit(function, best.theta)
    _require_well(function, best, rate)
    modes = [mode for mode in modes if mode.value <= best.value + _RIVALS]
    if term.route != "black box":
        return Reader(term, best.theta, [[Descent(parameters, term, mode, rate)] for mode in modes])
    path = Pathwise(parameters, term)
    return Reader(term, best.theta, [_searches(path, mode, rate) for mode in modes])


def _require_well(function: TermFunction, mode: Minimum, rate: float) -> None:
    """The loss must rise on every side, by more than the noise of simulating."""
    floor = function.value(mode.theta)
    steps = [s * h for h in as_matrix(mode.basis).T for s in (1, -1)]
    if not all(
        any(rate * (function.value(mode.theta + k * h) - floor) > 0.5 for k in (3, 10, 30))
        for h in steps
    ):
        raise ValueError(
            f"The loss of {function.term.name!r} does not determine every parameter, and the "
            "priors cannot take part in resampling a simulator. Sample pb.generalize(model)."
        )


def _searches(path: Pathwise, mode: Minimum, rate: float) -> list["Descent | Surface"]:
    """The ways to a black box's minimum near ``mode``, the quickest first."""
    term, basis = path.term, as_matrix(mode.basis)
    fits = isinstance(term.loss, KernelLoss) and rank(basis) <= MOST_PARAMETERS
    if not path.is_smooth(mode.theta, basis):
        if fits:
            return [Surface(path, mode, rate)]
        raise ValueError(
            f"The simulations of {term.name!r} jump as its parameters move, even under one seed, "
            "so the minimum of its loss would be mostly noise. The noise can be averaged out for "
            f"pb.MMD and pb.Energy, with up to {MOST_PARAMETERS} parameters. Use one of those, or "
            "sample the generalised posterior."
        )
    count = _enough_simulations(path, mode.theta, basis)
    descent = Descent(path.parameters, term, mode, rate, path, count)
    if not fits or rank(basis) > 6:  # past which a surface of high degree takes long to fit
        return [descent]
    surface, rng = Surface(path, mode, rate), np.random.default_rng(path.source.seed)
    weights = resamples(term.data.weights, _TRIALS, rng)
    quick, exact = (
        np.array([x.theta for x in s.minima(weights, None, rng)]) for s in (surface, descent)
    )
    # The descent has noise of its own, which may be as large as we allow the surface's error to be.
    agree = np.mean((quick - exact) ** 2, axis=0) <= 2 * _NOISE * variances(surface.basis)
    return [surface, descent] if agree.all() else [descent]


class Reader:
    """Reads a simulator's parameters off populations.

    ``searches`` holds a list for each mode of the full data. A draw goes down that list until a
    search converges, and then takes the best mode.
    """

    def __init__(
        self, term: Term, centre: Array, searches: Sequence[Sequence["Descent | Surface"]]
    ) -> None:
        self.term, self.centre, self.searches = term, centre, searches

    def read(self, population: Population, rng: np.random.Generator) -> tuple[Array, np.ndarray]:
        """Each population's minimiser, and whether the search for it converged."""
        term, (weights, values, _) = self.term, population
        if values is not None and term.law and not term.law.identical:
            raise ValueError(
                f"Each row of {term.name!r} is simulated from a distribution of its own, so its "
                "loss cannot read imputed rows. Use BayesianBootstrap."
            )
        weights, found = weights * term.data.size, []
        for first, *others in self.searches:
            fits = first.minima(weights, values, rng)
            for search, k in product(others, range(len(fits))):
                if not fits[k].converged:
                    own = None if values is None else values[[k]]
                    [fits[k]] = search.minima(weights[[k]], own, rng)
            found.append(fits)
        fits = [min(rivals, key=lambda fit: fit.value) for rivals in zip(*found, strict=True)]
        return np.array([x.theta for x in fits]), np.array([x.converged for x in fits])


class Descent:
    """Follows the loss down from one mode. ``rate`` turns the loss into rough nats.

    A black box, ``path``, gets a new seed for each draw, so that its noise shifts no two alike.
    """

    def __init__(
        self,
        parameters: Parameters,
        term: Term,
        mode: Minimum,
        rate: float,
        path: Pathwise | None = None,
        count: int = 0,
    ) -> None:
        self.parameters, self.term, self.mode, self.rate = parameters, term, mode, rate
        self.path, self.count = path, count

    def minima(
        self, weights: Array, values: Array | None, rng: np.random.Generator
    ) -> list[Minimum]:
        """The minimum for each row of frequencies, on the data's rows or on ``values``."""
        rows = [self.term.data.values] * len(weights) if values is None else values
        return [
            self._minimum(self.term.tabulate(Sample(x, w)), int(rng.integers(2**63)))
            for x, w in zip(rows, weights, strict=True)
        ]

    def _minimum(self, tables: Tables, seed: int) -> Minimum:
        basis, kinked = self.mode.basis, self.term.kinked
        if self.path is None:
            loss: Function = partial(self._function, tables=tables)
        else:
            loss = self.path.function(tables, as_matrix(basis), self.count, seed)
        objective = combine([(self.rate, loss)])
        return minimize(
            objective, self.mode.theta, basis=basis, whiten=False, kinked=kinked, tolerance=0.01
        )

    @cached_property
    def _function(self) -> TermFunction:
        return TermFunction(self.parameters, self.term)

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_function"}


def _enough_simulations(path: Pathwise, theta: Array, basis: Array) -> int:
    """So many that seeds tilt the loss far less than resampling does."""
    term, source, rng = path.term, path.source, np.random.default_rng(path.source.seed)
    reach = 0.5 if term.kinked else 0.02  # a smooth loss is followed into its finest ripples
    thetas = np.vstack([theta + reach * basis.T, theta - reach * basis.T])
    [params] = path.params(theta[None])

    def simulate(count: int) -> list[Array]:
        return path.simulate(thetas, count, int(rng.integers(2**63)))

    def tilts(draws: Sequence[Array], sample: Sample | None = None) -> Array:
        tables = term.tabulate(sample)
        heights = [path.value(*pair, tables) for pair in zip(thetas, draws, strict=True)]
        return np.subtract(*np.reshape(heights, (2, -1)))

    count, data = source.first_count(params), term.data
    weights = resamples(data.weights, 4 * _TRIALS, rng)
    while count < source.limit:
        pairs = [(simulate(count), simulate(count)) for _ in range(_TRIALS)]
        signal = np.std([tilts(pairs[0][0], Sample(data.values, w)) for w in weights], axis=0)
        single = np.array([tilts(draws) for pair in pairs for draws in pair])
        pooled = [tilts([*map(np.concatenate, zip(*pair, strict=True))]) for pair in pairs]
        bias = 2 * np.abs(single.mean(axis=0) - np.mean(pooled, axis=0))  # pooling halves it
        unbiased = count >= source.tuning_count(params) or (bias <= _SHIFT * signal).all()
        if unbiased and (single.var(axis=0) <= _NOISE * signal**2).all():
            break
        count *= 2
    return count
