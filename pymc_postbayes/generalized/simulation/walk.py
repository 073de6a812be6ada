"""A block pseudo-marginal Metropolis-Hastings chain on parameters and seeds together.

Each proposal renews one block of each simulator's seeds (Tran, Kohn, Quiroz and Villani 2016),
and moves all parameters by a t-preconditioned Crank-Nicolson step (Grumitt, Karamanis and Seljak
2024). That step is a random walk when it is short, and a nearly independent draw from a t
distribution fitted to the posterior when it is long, so one tuned length serves both.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from pymc_postbayes._data import Array
from pymc_postbayes.generalized.simulation.target import Plan, Target, fresh_seeds

DEGREES = 5.0  # of freedom of the reference distribution
ACCEPTANCE = 0.3
MOST_REPEATS = 60


@dataclass
class Walk:
    """The state of one chain, with the proposal that it has learnt.

    Attributes
    ----------
    logp
        The estimate of the log-density at ``position`` from ``seeds``. It is kept, never redrawn.
    centre, root
        The posterior's mean, and a Cholesky factor of its covariance.
    length
        The step's length, up to one.
    repeats
        How many proposals make one nearly independent draw.
    history
        The positions since the proposal was last fitted, while tuning.
    """

    position: Array
    plans: list[Plan]
    centre: Array
    root: Array
    seeds: list[list[int]] = field(default_factory=list)
    logp: float = -np.inf
    length: float = 0.5
    repeats: int = 1
    history: list[Array] = field(default_factory=list)
    fitted_moves: float = 0.0

    def restart(self, target: Target, rng: np.random.Generator) -> None:
        """Draw new seeds, after a change of position or plans."""
        self.seeds = fresh_seeds(self.plans, rng)
        self.logp = target.at(self.position).estimate(self.plans, self.seeds)

    def advance(
        self,
        target: Target,
        rng: np.random.Generator,
        steps: int,
        *,
        tune: bool = False,
        frozen: bool = False,
    ) -> float:
        """Make some proposals, and return the share accepted. ``frozen`` keeps the seeds."""
        size = len(self.position)
        shortest = 0.2 / math.sqrt(size)
        z = np.linalg.solve(self.root, self.position - self.centre)
        accepted = 0
        for _ in range(steps):
            width = math.sqrt((DEGREES + z @ z) / rng.chisquare(DEGREES + size))
            new = math.sqrt(1 - self.length**2) * z + self.length * width * rng.normal(size=size)
            position = self.centre + self.root @ new
            seeds = self.seeds if frozen else [_renewed(own, rng) for own in self.seeds]
            logp = target.at(position).estimate(self.plans, seeds)
            reference = (DEGREES + size) / 2 * math.log((DEGREES + new @ new) / (DEGREES + z @ z))
            accept = logp - self.logp + reference > -rng.standard_exponential()
            if accept:
                z, self.position, self.seeds, self.logp = new, position, seeds, logp
                accepted += 1
            if tune:
                self.history.append(self.position)
                gain = 1 / math.sqrt(10 + len(self.history))
                length = self.length * math.exp(gain * (accept - ACCEPTANCE))
                self.length = min(1.0, max(shortest, length))
        return accepted / steps

    def refit(self) -> None:
        """Fit the proposal to the history, weighed against the last fit, and forget it."""
        draws, self.history = np.array(self.history), []
        size = len(self.position)
        memory = _memory(draws)
        self.repeats = min(memory, MOST_REPEATS)
        moves, before = len(draws) / memory, self.fitted_moves / 2 + size / 2 + 1
        share = moves / (moves + before)
        covariance = self.root @ self.root.T
        if np.diff(draws, axis=0).any(axis=1).mean() < 0.05:  # the last fit was far too wide
            covariance /= 4
        covariance += share * (np.cov(draws.T).reshape(size, size) - covariance)
        self.centre = self.centre + (share if self.fitted_moves else 1) * (
            draws.mean(axis=0) - self.centre
        )
        self.root = np.linalg.cholesky(covariance)
        self.fitted_moves = self.fitted_moves / 2 + moves


def _renewed(seeds: list[int], rng: np.random.Generator) -> list[int]:
    seed = int(rng.integers(2**63))
    if len(seeds) == 1:
        return [seed]
    block = rng.integers(len(seeds))
    return [*seeds[:block], seed, *seeds[block + 1 :]]


def _memory(draws: Array) -> int:
    """The first lag at which no coordinate's autocorrelation is above one fifth."""
    centred = draws - draws.mean(axis=0)
    spectrum = np.abs(np.fft.rfft(centred, 2 * len(draws), axis=0)) ** 2
    covariances = np.fft.irfft(spectrum, axis=0)[: len(draws)]
    forgotten = (covariances <= covariances[0] / 5).all(axis=1)
    return int(forgotten[1:].argmax()) + 1 if forgotten[1:].any() and centred.any() else len(draws)
