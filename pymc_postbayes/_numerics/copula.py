"""The Gaussian-copula recursions of Fong, Holmes and Walker (2023), step by step.

``update``, ``update_class`` and ``local_weight`` are the only definitions of the recursions.
They are plain arithmetic over a namespace ``xp`` of special functions: numba compiles them for
scalars with :mod:`.normal`, and JAX traces them for arrays with its own.

A *state* has the shape (columns, 3, points). For each column it holds the lower and upper tail
of the conditional CDF, and the conditional density as a ratio to the starting one.
"""

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

from pymc_postbayes._numerics import normal
from pymc_postbayes._numerics.elementary import vectorized
from pymc_postbayes._numerics.normal import inlined

Array: TypeAlias = NDArray[np.float64]

PUBLISHED_FLOOR = 1e-6  # on the copula's tails while fitting, as in the authors' program
CLASS_FLOOR = 5e-5  # no class becomes less likely than this


def update(
    xp: Any,
    lower: Any,
    upper: Any,
    own: Any,
    weight: Any,
    score: Any,
    rho: Any,
    sigma: Any,
    floor: Any,
) -> Any:
    """Update one column on a value whose predictive probability has the probit ``score``.

    ``own`` is the probit of the tails. Returns the new tails, the factor on the density, and
    the weight for the next column.
    """
    residual = (own - rho * score) / sigma
    below, above = xp.tails(residual)
    below, above = xp.maximum(below, floor), xp.maximum(above, floor)
    moved = weight * xp.exp(0.5 * (own * own - residual * residual)) / sigma
    keep = 1 - weight
    factor = keep + moved
    onward = xp.minimum(moved / factor, 1 - 1e-12)  # rounded to one, it could zero a density
    return keep * lower + weight * below, keep * upper + weight * above, factor, onward


def update_class(xp: Any, chance: Any, weight: Any, seen: Any, label: Any) -> Any:
    """Update the chance of class 1 on a 0 or 1 ``label`` that had the chance ``seen`` to be 1."""
    both = xp.minimum(chance, seen)
    target = label / seen * both + (1 - label) / (1 - seen) * (chance - both)
    moved = xp.minimum(chance + weight * (target - chance), 1 - CLASS_FLOOR)
    return xp.maximum(moved, CLASS_FLOOR)


def local_weight(xp: Any, rate: Any, boost: Any, similarity: Any) -> Any:
    """A step's weight at covariates that have this ``similarity`` to the new value's."""
    return xp.minimum(boost * rate * similarity / (1 - rate + rate * similarity), 1 - 1e-5)


_update, _update_class, _local_weight = (
    inlined(update),
    inlined(update_class),
    inlined(local_weight),
)


class Places(NamedTuple):
    """Rows of covariates, such that log similarity is a dot product plus two offsets."""

    features: Array  # (covariates, rows)
    offsets: Array  # (rows,)

    @classmethod
    def of(cls, scores: Array, rho: Array) -> "Places":
        """From standardised covariates, (rows, covariates), and a bandwidth for each."""
        variance = 1 - rho**2
        offsets = -(scores**2) @ (rho**2 / (2 * variance)) - np.log(variance).sum() / 4
        return cls(np.ascontiguousarray((scores * np.sqrt(rho / variance)).T), offsets)

    @classmethod
    def nowhere(cls, rows: int) -> "Places":
        """No covariates: every similarity is one."""
        return cls(np.empty((0, rows)), np.zeros(rows))

    def take(self, rows: Any) -> "Places":
        return Places(np.ascontiguousarray(self.features[:, rows]), self.offsets[rows])

    def similarity(self, other: "Places") -> Array:
        """The product of copula densities between each of our rows and each of ``other``'s."""
        logs = self.features.T @ other.features + self.offsets[:, None] + other.offsets
        return np.exp(np.minimum(logs, 200))


def rates(first: int, last: int) -> Array:
    """The weights of observations ``first`` to ``last``, which count from one."""
    steps = np.arange(first, last + 1)
    return (2 - 1 / steps) / (steps + 1)


def start(scores: Array) -> Array:
    """The state of independent standard Normals at points of shape (points, columns)."""
    return np.ascontiguousarray(
        np.stack([ndtr(scores.T), ndtr(-scores.T), np.ones(scores.T.shape)], axis=1)
    )


@vectorized
def read(column: Array, first: int, probits: Array) -> None:
    """Fill in the probits of one column's points from ``first`` on."""
    lower, upper = column[0, first:], column[1, first:]
    for j in range(len(lower)):
        probits[j] = normal.probit(lower[j], upper[j])


@vectorized
def advance(
    column: Array,
    first: int,
    probits: Array,
    weights: Array,
    score: float,
    rho: float,
    floor: float,
) -> None:
    """Update one column's points from ``first`` on; ``weights`` become the next column's."""
    lower, upper, ratio = column[0, first:], column[1, first:], column[2, first:]
    sigma = math.sqrt(1 - rho * rho)
    for j in range(len(lower)):
        lower[j], upper[j], factor, weights[j] = _update(
            normal, lower[j], upper[j], probits[j], weights[j], score, rho, sigma, floor
        )
        ratio[j] *= factor


@vectorized
def weigh(weights: Array, rate: float, points: Places, first: int, rows: Places, row: int) -> None:
    """Fill in the weights that one of ``rows`` has at the points from ``first`` on."""
    offsets = points.offsets[first:]
    if len(points.features) == 0:
        weights[: len(offsets)] = rate
        return
    offset = rows.offsets[row]
    for j in range(len(offsets)):
        weights[j] = offsets[j] + offset
    for k in range(len(points.features)):
        features, feature = points.features[k, first:], rows.features[k, row]
        for j in range(len(features)):
            weights[j] += features[j] * feature
    for j in range(len(offsets)):
        similarity = normal.exp(normal.minimum(weights[j], 200.0))
        weights[j] = _local_weight(normal, rate, 1.0, similarity)


@vectorized
def recurse(
    state: Array,
    points: Places,
    scores: Array,
    rows: Places,
    rate: Array,
    rho: Array,
    floor: float,
    learn: bool,
) -> None:
    """Run the steps ``scores``, (steps, columns), over ``state`` in place.

    With ``learn`` the points are the data, in order: ``scores`` is filled in, and each point
    stops before its own step, which leaves its one-step-ahead density. The copula's
    conditional tails are held above ``floor``.
    """
    probits, weights = np.empty(state.shape[2]), np.empty(state.shape[2])
    for i in range(len(scores)):
        first = i + 1 if learn else 0
        weigh(weights, rate[i], points, first, rows, i)
        for k in range(len(state)):
            if learn:
                scores[i, k] = normal.probit(state[k, 0, i], state[k, 1, i])
            read(state[k], first, probits)
            advance(state[k], first, probits, weights, scores[i, k], rho[k], floor)


@vectorized
def recurse_classes(
    chances: Array,
    points: Places,
    labels: Array,
    seen: Array,
    rows: Places,
    rate: Array,
    rho: float,
    learn: bool,
) -> None:
    """The same for two classes; ``seen`` holds each row's one-step-ahead chance of a 1."""
    weights = np.empty(len(chances))
    for i in range(len(labels)):
        first = i + 1 if learn else 0
        if learn:
            seen[i] = chances[i]
        weigh(weights, rate[i], points, first, rows, i)
        later, chance, label = chances[first:], seen[i], labels[i]
        for j in range(len(later)):
            later[j] = _update_class(normal, later[j], rho * weights[j], chance, label)


@vectorized
def resample_classes(
    chances: Array,
    similarity: Array,
    rows: NDArray[np.int64],
    uniforms: Array,
    rate: Array,
    boost: Array,
    rho: float,
) -> None:
    """Continue each draw's ``chances``, whose first points are the rows that ``rows`` index.

    ``similarity`` has the shape (rows, points). ``uniforms`` are replaced by the labels drawn.
    """
    for draw in range(len(chances)):
        now = chances[draw]
        for i in range(len(rate)):
            near, seen = similarity[rows[draw, i]], now[rows[draw, i]]
            label = uniforms[draw, i] = 1.0 if uniforms[draw, i] < seen else 0.0
            step, gain = rate[i], boost[i]
            for j in range(len(now)):
                weight = rho * _local_weight(normal, step, gain, near[j])
                now[j] = _update_class(normal, now[j], weight, seen, label)


@vectorized
def resample_columns(
    states: Array, scores: Array, rate: Array, rho: Array, picks: Array, first_atom: int
) -> NDArray[np.int64]:
    """Continue each draw's state on its ``scores``, (draws, steps, columns), in place.

    The points from ``first_atom`` on are equally likely rows, weighted since by their density
    ratios. Each of the first steps imputes one of them, chosen by a uniform from ``picks``.
    """
    chosen = np.empty(picks.shape, np.int64)
    probits, weights = np.empty(states.shape[3]), np.empty(states.shape[3])
    for draw in range(len(states)):
        state = states[draw]
        for i in range(len(rate)):
            atom = -1
            if i < picks.shape[1]:
                atom = _pick(state, first_atom, picks[draw, i], weights)
                chosen[draw, i] = atom - first_atom
            weights[:] = rate[i]
            for k in range(len(state)):
                read(state[k], 0, probits)
                score = scores[draw, i, k] if atom < 0 else probits[atom]
                advance(state[k], 0, probits, weights, score, rho[k], 0.0)
    return chosen


@inlined
def _pick(state: Array, first: int, uniform: float, work: Array) -> int:
    total = 0.0
    for j in range(first, state.shape[2]):
        mass = 1.0
        for k in range(len(state)):
            mass *= state[k, 2, j]
        total += mass
        work[j] = total
    return first + np.searchsorted(work[first:], uniform * total)
