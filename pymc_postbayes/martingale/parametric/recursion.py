"""Two routes to the parameters that the plug-in recursion reaches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import polygamma

from pymc_postbayes._data import Array
from pymc_postbayes.martingale.parametric.family import Family
from pymc_postbayes.martingale.parametric.information import STEP, Information, scores
from pymc_postbayes.predictives.bootstrap import Dirichlet

# A skewness that is left out moves a CDF by about a fifteenth of itself.
_NEGLIGIBLE, _MILD, _BEARABLE = 0.12, 0.5, 1.0
_CHEAP = 200_000  # log-densities for a draw: some milliseconds
_MOST_BLOCKS = 40

Draws = Iterator[tuple[Array, np.ndarray | None]]


def choose_route(
    families: Sequence[Family], centre: Array, steps: Sequence[float]
) -> "Expansion | Blocks":
    """The quickest route that keeps the skew of the parameters after each of ``steps``."""
    information = Information.at(families, centre)
    n = sum(x.data.size for x in families)
    stretch = n / families[0].data.size  # with several variables, each grows in proportion
    sizes = n + stretch * np.array(steps)
    skews, cells = information.skews()
    skew = np.abs(skews).max()
    blocks = int(np.clip(np.ceil(12 * skew), 4, _MOST_BLOCKS))
    cheap = blocks * cells * len(centre) < _CHEAP
    few = n < 10 * len(centre)  # then a symmetric limit is far from Gaussian too
    if skew > _BEARABLE or (cheap and (few or skew > _MILD)):
        return Blocks(information, n, sizes, blocks, cells)
    variances = n * (_left(n) - _left(sizes))
    share = 1 - n / sizes[-1]
    if share > 0.9 and skew < _NEGLIGIBLE:
        return Expansion(information, variances, None)
    moments, slope = information.cumulants()
    return Expansion(information, variances, (moments * (2 / share - 1) - slope) / 12)


def _left(size: float | Array) -> Array:
    """The sum of 1 / i**2 past observation ``size``."""
    return polygamma(1, size + 1)


@dataclass(frozen=True, eq=False)
class Expansion:
    """A Gaussian path, bent by a quadratic form that gives it the recursion's third cumulants."""

    information: Information
    variances: Array  # at each step, as a share of the inverse information
    bend: Array | None
    name = "expansion"

    @property
    def cells(self) -> int:
        return len(self.information.centre) ** (1 if self.bend is None else 2)

    def draw(self, rng: np.random.Generator, draws: int) -> Draws:
        size = len(self.information.centre)
        path = np.zeros((draws, size))
        for variance, gain in zip(self.variances, np.diff(self.variances, prepend=0), strict=True):
            z = path = path + np.sqrt(gain) * rng.standard_normal(path.shape)
            if self.bend is not None:
                half = (path @ self.bend.reshape(size, -1)).reshape(draws, size, size)
                z = path + np.einsum("dab,db->da", half, path) - variance * self.bend.trace()
            yield self.information.points(z), None


@dataclass(frozen=True, eq=False)
class Blocks:
    """The recursion itself, with the information renewed after each of ``count`` runs of steps.

    The runs add equal variance, and the last stands for all that remain.
    """

    information: Information
    n: float
    sizes: Array
    count: int
    nodes: int
    name = "blocks"

    @property
    def cells(self) -> int:
        return min(self.nodes, self._simulated) * (len(self.information.centre) + 1)

    @property
    def _simulated(self) -> int:
        """The cells of a simulated law: so many that inverting their information adds 1% or so."""
        exact = all(x.by_quadrature for x in self.information.families)
        return self.nodes if exact else 400 * len(self.information.centre)

    def draw(self, rng: np.random.Generator, draws: int) -> Draws:
        information, n = self.information, self.n
        thetas, basis = np.tile(information.centre, (draws, 1)), information.basis[None]
        frequencies = np.concatenate([x.frequencies for x in information.families])
        urn = Dirichlet(frequencies).draw(rng, draws) * n / np.where(frequencies, frequencies, 1)
        ends = n + np.ceil(n / (1 - np.arange(1, self.count) / self.count) - n)
        good, done = np.ones(draws, bool), n
        for size in self.sizes:
            for end in np.unique([*ends[(done < ends) & (ends < size)], size]):
                if end > done:
                    thetas, basis = self._run(thetas, basis, urn, good, done, end, rng)
                done = end
            yield thetas, good

    def _run(
        self,
        thetas: Array,
        basis: Array,
        urn: Array,
        good: np.ndarray,
        done: float,
        end: float,
        rng: np.random.Generator,
    ) -> tuple[Array, Array]:
        """Steps ``done + 1`` to ``end``. A draw whose information fails stays, and is not good."""
        information = self.information
        nearby = thetas[:, None] + STEP * basis.swapaxes(1, 2)
        here = scores(information.families, thetas, nearby, rng, self._simulated)
        matrix = here.information
        good &= np.isfinite(matrix).all(axis=(1, 2))
        heights, axes = np.linalg.eigh(
            np.where(good[:, None, None], matrix, np.eye(matrix.shape[1]))
        )
        # With no information left along a line, the parameter is at the edge of its support.
        whitener = axes / np.sqrt(np.maximum(heights, 1e-2))[:, None]
        count = max(1, round(min(end - done, done)))
        chances = np.where(good[:, None], here.counts * urn[:, here.laws], 1.0)
        drawn = rng.multinomial(count, chances / chances.sum(axis=1, keepdims=True))
        total = np.where(good[:, None, None], here.values @ drawn[..., None], 0.0)
        rate = self.n * np.sqrt((_left(done) - _left(end)) / count)
        basis = basis @ whitener
        steps = rate * (basis @ (whitener.swapaxes(1, 2) @ total))[..., 0]
        return information.chart.move(thetas, steps), np.where(good[:, None, None], basis, 0.0)
