"""The fitted Newton mixture."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from pymc_postbayes._data import Array
from pymc_postbayes._numerics import copula_blocks, newton
from pymc_postbayes._numerics.schedule import COARSE, Schedule
from pymc_postbayes.predictives.base import Axes, Future, Population
from pymc_postbayes.predictives.column import as_grid, atoms, lattice_grid, resolved
from pymc_postbayes.predictives.curves import ColumnFit
from pymc_postbayes.predictives.newton_kernels import Kernel


@dataclass(frozen=True, eq=False)
class MixtureFit(ColumnFit):
    """What ``NewtonMixture.fit`` returns.

    Attributes
    ----------
    kernel
        Has the atoms' ``means`` and, if it is Normal, the ``scale``.
    masses : ndarray
        The mixing distribution on those atoms.
    prequential : float
        The summed one-step-ahead log score in the data's units, averaged over the orders.
    """

    prequential: float
    kernel: Kernel
    masses: Array
    asked_grid: Any

    @property
    def attrs(self) -> dict[str, Any]:
        kernel = type(self.kernel).__name__.lower()
        chosen = {"kernel": kernel, "prequential": self.prequential}
        return chosen | ({"scale": self.kernel.scale} if kernel == "normal" else {})

    @property
    def _cells(self) -> int:
        return 8 * len(self.masses) + 2 * len(self.grid)

    @cached_property
    def grid(self) -> Array:
        if self.asked_grid is not None:
            return as_grid(self.asked_grid)
        cover = self.kernel.cover()
        cdf = self.masses @ self.kernel.cdf(cover)
        first, last = np.searchsorted(cdf, [1e-7, 1 - 1e-7])
        cover = cover[max(first - 1, 0) : last + 1]
        if self.lattice is not None:
            return lattice_grid(self.lattice, cover)

        def curves(values: Array) -> tuple[Array, Array]:
            logs, cdf = self._law(values, values)
            return np.exp(logs)[None], cdf[None]

        even = np.ptp(cover) < 100 * self.kernel.scale
        return resolved(np.linspace(cover[0], cover[-1], 200) if even else cover, curves)

    @cached_property
    def axes(self) -> Axes:
        dims = {"pdf": ("grid",), "cdf": ("grid",), "mixing": ("theta",)}
        return dims, {"grid": self.grid, "theta": self.kernel.means}

    @cached_property
    def gain(self) -> float:
        """The factor on future rates that leaves the mean at least as uncertain as a sample's.

        A value moves the mixture only by what its kernel does not explain. Where the mixing
        distribution is narrow that is little, and the plain recursion is overconfident.
        """
        offsets = self.kernel.means - self.masses @ self.kernel.means
        joint = self.masses[:, None] * np.diff(self.kernel.cdf(self.kernel.cover()))
        explained = np.sum((offsets @ joint) ** 2 / joint.sum(axis=0).clip(1e-300))
        variance = self.masses @ (offsets**2 + self.kernel.variances)
        return max(1.0, float(np.sqrt(1.5 * variance / (4 * explained))))

    def _simulate(
        self, rng: np.random.Generator, draws: int, last: float, kept: int, limit: bool, jax: bool
    ) -> Future:
        kernel, schedule = self.kernel, Schedule.between(len(self.data), last, kept, COARSE)
        masses, imputed = np.tile(self.masses, (draws, 1)), np.empty((draws, kept))
        rate = np.minimum(self.gain * schedule.rate * schedule.boost, 0.5)
        newton.resample(masses, kernel.atoms, kernel.logs, rate, imputed, rng)
        on_grid, nodes, on_nodes = self._tables
        curves = self._curves(*(masses @ on_grid)) | {"mixing": masses / kernel.widths}
        population = None
        if limit:
            cdf, (probits, weights) = masses @ on_nodes, atoms(len(self.data))
            tails = np.stack([cdf, 1 - cdf], axis=1)[:, None]
            values = self._rounded(copula_blocks.quantiles(tails, nodes, probits[None])[:, 0])
            population = Population(np.broadcast_to(weights, values.shape), values)
        imputed = self._rounded(kernel.centre + kernel.scale * imputed)
        return Future(curves, imputed, np.zeros((draws, kept), int), population)

    @cached_property
    def _tables(self) -> tuple[Array, Array, Array]:
        points, nodes = self._points(self.grid), self.kernel.cover()
        on_grid = np.array([np.exp(self.kernel.logpdf(points)), self.kernel.cdf(points)])
        return on_grid, nodes, self.kernel.cdf(nodes)

    def _law(self, values: Array, rows: Array) -> tuple[Array, Array]:
        chunks = np.array_split(values, 1 + values.size * len(self.masses) // 2_000_000)
        logs = np.log(self.masses)[:, None]
        return (
            np.concatenate([special.logsumexp(logs + self.kernel.logpdf(c), 0) for c in chunks]),
            np.concatenate([self.masses @ self.kernel.cdf(c) for c in chunks]).clip(0, 1),
        )

    def _draw(self, rng: np.random.Generator, size: int, rows: Array) -> Array:
        return self.kernel.draw(rng, rng.choice(len(self.masses), (size, 1), p=self.masses))
