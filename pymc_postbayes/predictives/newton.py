"""Newton's recursion for a mixture of Normal or Poisson kernels."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal

import numpy as np

from pymc_postbayes._data import Array
from pymc_postbayes._numerics import copula, newton
from pymc_postbayes._numerics.margin import Lattice, robust_sd
from pymc_postbayes.predictives.covariates import Covariates
from pymc_postbayes.predictives.newton_fit import MixtureFit
from pymc_postbayes.predictives.newton_kernels import Kernel, Normal, Poisson
from pymc_postbayes.predictives.ordering import Rows, as_permutations, as_points, unrounded

MOST_ATOMS = 5000


@dataclass(frozen=True)
class NewtonMixture:
    r"""A mixture whose mixing distribution follows Newton's recursion.

    .. math:: g_i(\theta) = (1 - \alpha_i) g_{i-1}(\theta) + \alpha_i
        \frac{k(y_i \mid \theta) g_{i-1}(\theta)}{p_{i-1}(y_i)},
        \qquad \alpha_i = (2 - 1/i) / (i + 1).

    Results hold ``pdf`` and ``cdf`` on ``grid``, and the mixing density ``mixing`` on ``theta``,
    the kernel's mean.

    Parameters
    ----------
    kernel : {"normal", "poisson"}, optional
        By default Poisson for counts that are at least as spread out as a Poisson's, else Normal.
    scale : float, optional
        The Normal kernel's sd, in the data's units. The default is half of the data's spread or,
        where a narrower one has a better prequential score, a little under the best.
    grid : array_like, optional
        The values at which to keep the curves.
    permutations : int or array_like, default 10
        As for :class:`Copula`.

    References
    ----------
    Newton (2002), "On a nonparametric recursive estimator of the mixing distribution".
    Fortini and Petrone (2020), "Quasi-Bayes properties of a procedure for sequential learning in
    mixture models".

    Examples
    --------
    >>> result = pb.sample_martingale(observed=counts, predictive=pb.NewtonMixture("poisson"))
    >>> pb.plot_band(result, "mixing")
    """

    kernel: Literal["normal", "poisson"] | None = None
    scale: float | None = None
    grid: Any = None
    permutations: Any = 10

    def __post_init__(self) -> None:
        if self.kernel not in (None, "normal", "poisson"):
            raise ValueError(f"`kernel` must be 'normal' or 'poisson'; got {self.kernel!r}.")
        if self.scale is not None and (self.kernel == "poisson" or not 0 < self.scale < np.inf):
            raise ValueError("`scale` is the Normal kernel's sd: a positive number, or left out.")
        object.__setattr__(self, "grid", as_points("grid", self.grid))
        object.__setattr__(self, "permutations", as_permutations(self.permutations))

    def fit(self, observed: Any, covariates: Any = None, weights: Any = None) -> MixtureFit:
        """The predictive after these rows, each repeated as often as ``weights`` says."""
        data = Rows.of("NewtonMixture", observed, covariates, weights, self.permutations)
        if data.values.shape[1] > 1 or covariates is not None:
            raise ValueError("NewtonMixture takes one column and no covariates. Use Copula.")
        data.require(4, "NewtonMixture")
        values = data.values[:, 0]
        counts = bool(((values >= 0) & (values % 1 == 0)).all())
        if self.kernel == "poisson" and not counts:
            raise ValueError(
                "'observed' holds values that are negative or not whole, which a Poisson kernel "
                "cannot give. Use kernel='normal'."
            )
        # Amounts in small units are whole too, but far too many steps apart to be counts.
        dispersed = values.var() > values.mean() * (1 - 3 * np.sqrt(2 / len(values)))
        likely = counts and dispersed and robust_sd(np.sqrt(values.clip(0))) < 10
        given = Covariates.of(data.covariates)
        for kernel, values, lattice in self._kernels(data, likely):
            masses, score = _learn(kernel, values, data.orders())
            if self.scale is not None or _settle(kernel, values, masses):
                return MixtureFit(data, given, lattice, score, kernel, masses, self.grid)
        raise ValueError(
            f"No mixture of {type(kernel).__name__} kernels comes near 'observed', so the "
            "posterior would be confidently wrong. Use Copula, or transform skewed values."
        )

    def _kernels(self, data: Rows, counts: bool) -> Iterator[tuple[Kernel, Array, Lattice | None]]:
        """The kernels to try, each with the values that it learns from and their lattice."""
        values = data.values[:, 0]
        if self.scale is not None:
            yield Normal(values, self.scale), values, None
            return
        if self.kernel == "poisson" or (self.kernel is None and counts):
            yield Poisson(values), values, Lattice(0.0, 1.0, True)
        if self.kernel != "poisson":
            values, lattice = unrounded(values, "NewtonMixture")
            yield Normal(values, _best_scale(values, data)), values, lattice


def _settle(kernel: Kernel, values: Array, masses: Array) -> bool:
    """Take EM steps in place until the mixture is within sampling error of the data, if it can be.

    Where the mixing distribution is narrow, the recursion nears it only as fast as 1 / log n.
    """
    edges = kernel.cover()
    seen = np.searchsorted(np.sort(values), edges, side="right") / len(values)
    cdf, shares = kernel.cdf(edges), np.diff(seen)
    cells, shares = np.diff(cdf)[:, shares > 0], shares[shares > 0]
    for _ in range(300):
        gap = np.abs(masses @ cdf - seen).max() * np.sqrt(len(values))
        if gap < 1:
            break
        masses *= cells @ (shares / (masses @ cells))
        masses[:] = (masses / masses.sum()).clip(1e-200)
    return bool(gap < 1.8)  # Kolmogorov's statistic passes this three times in a thousand


def _best_scale(values: Array, data: Rows) -> float:
    """The Normal kernel's sd: the best by the prequential score, narrowed as the rows grow."""
    some = list(islice(data.orders(), 2 + 10_000 // len(data)))
    scales = 0.5 * min(values.std(), 1.5 * robust_sd(values)) * 0.8 ** np.arange(80)
    scores: list[float] = []
    for scale in scales:
        kernel = Normal(values, scale)
        scores.append(_learn(kernel, values, some)[1])
        if scores[-1] < max(scores) - 10 or len(kernel.means) > MOST_ATOMS / 5:
            break
    best = int(np.argmax(scores))
    # The best predictor blurs sharp features by more than the posterior allows for.
    return float(scales[best] * (np.clip((35 / len(data)) ** (1 / 6), 0.3, 1) if best else 1))


def _learn(kernel: Kernel, values: Array, orders: Any) -> tuple[Array, float]:
    """The masses and the prequential score, both averaged over the orders."""
    count = len(kernel.atoms)
    if count > MOST_ATOMS:
        raise ValueError(
            f"'observed' spans so many kernel widths that the mixture needs {count:,} atoms; the "
            f"limit is {MOST_ATOMS:,}. Use a Normal kernel with a larger `scale`, or Copula."
        )
    standard, rate = (values - kernel.centre) / kernel.scale, copula.rates(1, len(values))
    masses, scores = [], []
    for order in orders:
        masses.append(np.full(count, 1 / count))
        scores.append(newton.fit(masses[-1], kernel.atoms, kernel.logs, standard[order], rate))
    offset = len(values) * np.log(kernel.scale) + kernel.foresight
    return np.mean(masses, axis=0), float(np.mean(scores) - offset)
