"""The kernels of Newton's mixture, and the atoms that they sit on."""

import numpy as np
from scipy import special, stats

from pymc_postbayes._data import Array


class Normal:
    """Normal kernels, on atoms half an sd apart wherever there are data."""

    def __init__(self, values: Array, scale: float) -> None:
        self.centre, self.scale = float(np.median(values)), float(scale)
        self.atoms, self.logs = _near((values - self.centre) / scale), np.empty(0)
        self.means = self.centre + scale * self.atoms
        self.variances = np.full(len(self.atoms), scale**2)
        self.widths = np.full(len(self.atoms), scale / 2)
        self.foresight = _foresight(self.atoms)

    def cover(self) -> Array:
        """Rising values wherever some kernel has mass."""
        return self.centre + self.scale * _near(2 * self.atoms, reach=10) / 2

    def logpdf(self, values: Array) -> Array:
        return stats.norm.logpdf(values, self.means[:, None], self.scale)

    def cdf(self, values: Array) -> Array:
        return special.ndtr((values - self.means[:, None]) / self.scale)

    def draw(self, rng: np.random.Generator, chosen: np.ndarray) -> Array:
        return rng.normal(self.means[chosen], self.scale)


class Poisson:
    """Poisson kernels, on atoms half an sd apart wherever there are data, and closer near 0."""

    centre, scale = 0.0, 1.0

    def __init__(self, values: Array) -> None:
        roots = _near(2 * np.sqrt(values))  # twice the root of a count has an sd near one
        roots = roots[roots >= 0]
        upper, lower = (roots + 0.25) ** 2 / 4, (roots - 0.25).clip(0) ** 2 / 4
        self.atoms = self.means = self.variances = np.maximum(roots**2 / 4, 1e-3)
        self.logs, self.widths = np.log(self.atoms), upper - lower
        self.foresight = _foresight(roots)

    def cover(self) -> Array:
        roots = _near(2 * np.sqrt(self.atoms), reach=4)
        counts = np.round(roots.clip(0) ** 2 / 4)
        return np.union1d(counts - 0.5, counts + 0.5)

    def logpdf(self, values: Array) -> Array:
        return stats.poisson.logpmf(np.floor(values).clip(0), self.means[:, None])

    def cdf(self, values: Array) -> Array:
        return stats.poisson.cdf(values, self.means[:, None])

    def draw(self, rng: np.random.Generator, chosen: np.ndarray) -> Array:
        return rng.poisson(self.means[chosen]).astype(float)


Kernel = Normal | Poisson


def _foresight(atoms: Array) -> float:
    """The log score that a start gains by leaving out the atoms between the data's clusters."""
    clusters = 1 + np.sum(np.diff(atoms) > 0.75)
    return float(clusters * np.log((2 * np.ptp(atoms) + 1) / len(atoms)))


def _near(points: Array, reach: int = 3) -> Array:
    """The multiples of one half within ``reach`` of any point."""
    halves = np.unique(np.round(2 * points))
    return np.unique(halves[:, None] + np.arange(-2 * reach, 2 * reach + 1)) / 2
