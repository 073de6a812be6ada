"""One column's starting distribution, which also maps it to Normal scores, and its ties."""

from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import special, stats

Array: TypeAlias = NDArray[np.float64]


def robust_sd(values: Array) -> float:
    """The sd that the median absolute deviation implies, or the mean one where that is zero."""
    distances = np.abs(values - np.median(values))
    return float(1.4826 * np.median(distances) or distances.mean())


@dataclass(frozen=True, eq=False)
class Start:
    """A mixture of Normals for ``(y - centre) / scale``, or for its asinh if ``bent``."""

    centre: float
    scale: float
    bent: bool = False
    components: tuple[tuple[float, float, float], ...] = ((1.0, 0.0, 1.0),)  # share, mean, sd

    @classmethod
    def normal(cls, values: Array) -> "Start":
        """The Normal with the values' mean and sd."""
        return cls(float(values.mean()), float(values.std()))

    @classmethod
    def suited(cls, values: Array) -> "Start":
        """That Normal, unless the values are skewed, heavy-tailed or have wild ones among them.

        Then it is Johnson's SU law, matched to the quantiles, and the values too far out for it
        get a component of their own on each side.
        """
        plain, spread = cls.normal(values), robust_sd(values)
        scores, far = plain.scores(values), -special.ndtri(1e-3 / len(values))
        skew = abs(np.mean(scores**3)) - 2 * np.sqrt(6 / len(values))
        tame = skew < 0.6 and np.abs(scores).max() < far and plain.scale < 2.5 * spread
        if tame or len(np.unique(values)) < 4:
            return plain
        median = np.median(values)
        near = np.abs(values - median) < 20 * spread
        centre, scale = _match_quantiles((values[near] - median) / spread)
        centre, scale = median + spread * centre, spread * scale
        bent = np.arcsinh((values - centre) / scale)
        mean, sd = bent[near].mean(), bent[near].std()
        if sd == 0:
            return plain
        side = np.sign(bent - mean) * (np.abs(bent - mean) > far * sd)
        groups = [bent[side == sign] for sign in np.unique(side)]
        components = [(len(g) / len(bent), g.mean(), max(g.std(), sd)) for g in groups]
        return cls(float(centre), float(scale), True, tuple(components))

    def scores(self, values: Array) -> Array:
        """The probits of the CDF."""
        return self._probits(self._inner(values))

    def values(self, scores: Array) -> Array:
        """The values that have these scores."""
        if len(self.components) == 1:
            _, mean, sd = self.components[0]
            return self._outer(mean + sd * scores)
        return self._outer(np.interp(scores, *self._inverse))

    def logpdf(self, values: Array) -> Array:
        shares, means, sds = np.transpose(self.components)
        terms = stats.norm.logpdf(self._inner(values)[..., None], means, sds) + np.log(shares)
        slope = np.hypot(self.scale, (values - self.centre) * self.bent)
        return np.logaddexp.reduce(terms, axis=-1) - np.log(slope)

    def between(self, low: float, high: float, count: int) -> Array:
        """Rising values, in even steps on the scale of the Normals."""
        return self._outer(np.linspace(*self._inner(np.array([low, high])), count))

    @cached_property
    def _inverse(self) -> tuple[Array, Array]:
        steps = np.linspace(-9, 9, 4096)
        inner = np.unique([mean + sd * steps for _, mean, sd in self.components])
        return np.maximum.accumulate(self._probits(inner)), inner

    def _probits(self, inner: Array) -> Array:
        shares, means, sds = np.transpose(self.components)
        scores = (inner[..., None] - means) / sds
        if len(shares) == 1:
            return scores[..., 0]
        lower, upper = special.ndtr(scores) @ shares, special.ndtr(-scores) @ shares
        return np.sign(upper - lower) * special.ndtri(np.minimum(lower, upper).clip(1e-300))

    def _inner(self, values: Array) -> Array:
        standard = (np.asarray(values) - self.centre) / self.scale
        return np.arcsinh(standard) if self.bent else standard

    def _outer(self, inner: Array) -> Array:
        return self.centre + self.scale * (np.sinh(inner) if self.bent else inner)


def _match_quantiles(standard: Array) -> tuple[float, float]:
    """The centre and scale whose asinh makes the quantile plot straightest."""
    scores = np.linspace(-1, 1, 31) * special.ndtri(1 - max(0.005, 1 / (len(standard) + 1)))
    quantiles = np.quantile(standard, special.ndtr(scores))
    # The search is over the centre's asinh and the scale's log, and then again near the best.
    best, reach = np.array([0.0, -1.0]), np.array([2.5, 3.0])
    for _ in range(2):
        axes = [np.linspace(b - r, b + r, k) for b, r, k in zip(best, reach, (61, 17), strict=True)]
        across, up = (axis.ravel() for axis in np.meshgrid(*axes))
        bent = np.arcsinh((quantiles - np.sinh(across)[:, None]) / np.exp(up)[:, None])
        found = np.argmax(bent @ scores / bent.std(axis=-1).clip(1e-12))
        best, reach = np.array([across[found], up[found]]), np.array([0.15, 0.75])
    return np.sinh(best[0]), np.exp(best[1])


@dataclass(frozen=True)
class Lattice:
    """Values ``origin + step * k`` for whole k, which is not negative if ``bounded``."""

    origin: float
    step: float
    bounded: bool

    @classmethod
    def of(cls, values: Array) -> "Lattice | None":
        """The lattice of counts or scores: tied values too coarse to pass for continuous."""
        distinct = np.unique(values)
        if not 1 < len(distinct) <= 0.7 * len(values):
            return None
        step = np.diff(distinct).min()
        cells = (distinct - distinct[0]) / step
        bounded = bool(distinct[0] >= 0)
        coarse = step > 0.25 * robust_sd(values) or (bounded and np.mean(values == 0) > 0.02)
        if not coarse or np.median(cells) > 1e4 or np.abs(cells - cells.round()).max() > 1e-3:
            return None
        origin = distinct[0] - step * np.floor(distinct[0] / step + 1e-6) * bounded
        return cls(float(origin if abs(origin) > 1e-6 * step else 0), float(step), bounded)

    def round(self, values: Array) -> Array:
        cells = np.round((values - self.origin) / self.step)
        return self.origin + self.step * (np.maximum(cells, 0) if self.bounded else cells)

    def edges(self, values: Array) -> Array:
        """The lower, then the upper, edges of the cells at or just below the values."""
        cells = np.floor((values - self.origin) / self.step + 1e-6)
        edges = np.concatenate([cells - 0.5, cells + 0.5], axis=-1)
        if self.bounded:
            edges[edges < 0] = -1e9
        return self.origin + self.step * edges


def spread_ties(values: Array, lattice: Lattice | None = None) -> Array:
    """Spread equal values evenly over the cell that they were rounded from.

    A density's score grows without bound on exact ties, so no bandwidth could be chosen.
    """
    distinct, index, counts = np.unique(values, return_inverse=True, return_counts=True)
    if len(distinct) in (1, len(values)):
        return values
    gaps = np.diff(distinct)
    nearest = np.minimum(np.append(gaps, np.inf), np.append(np.inf, gaps))
    widths = np.minimum(nearest, max(gaps.min(), 0.1 * robust_sd(values)))
    if lattice is not None:
        widths[:] = lattice.step
    order = np.lexsort((np.random.default_rng(0).permutation(len(values)), index))
    ranks = np.empty(len(values))
    ranks[order] = np.arange(len(values)) - np.repeat(counts.cumsum() - counts, counts)
    return values + widths[index] * ((ranks + 0.5) / counts[index] - 0.5)
