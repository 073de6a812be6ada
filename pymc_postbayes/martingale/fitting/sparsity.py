"""Sparse Hessians from a few gradients (Curtis, Powell and Reid 1974), and their factors."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from pymc_postbayes._data import Array
from pymc_postbayes._numerics.cholesky import factorize, solve

Function = Callable[[Array], tuple[Array, Array]]

_STEP = 1e-3  # of a finite difference, in conditional sds
_MOST_ENTRIES = 60_000  # in a factor, beside twenty for each position


@dataclass(frozen=True, eq=False)
class Pattern:
    """The entries of a Hessian's factor, among some positions of the parameters.

    Attributes
    ----------
    order, scales
        The positions in the order of elimination, and the unit that each is measured in.
    starts, rows
        The lower triangle, by columns.
    probes
        Steps that each move a set of positions whose effects on the gradient can be told apart.
    sources, present
        Where each entry lies among the gradient's changes, and whether it is more than fill.
    """

    order: np.ndarray
    scales: Array
    starts: np.ndarray
    rows: np.ndarray
    probes: Array
    sources: np.ndarray
    present: np.ndarray

    @classmethod
    def of(
        cls, function: Function, theta: Array, scales: Array, moving: np.ndarray
    ) -> "Pattern | None":
        """The pattern of ``function`` near ``theta``, or None if it is too full to pay."""
        linked = _links(function, theta, scales, moving)
        order = np.argsort(np.diff(linked.indptr), kind="stable")  # effects first, then the rest
        linked, order = linked[order][:, order], moving[order]
        columns: list[set[int]] = [set() for _ in order]
        room = _MOST_ENTRIES + 20 * len(order)
        for j, (column, own) in enumerate(zip(columns, _neighbours(linked), strict=True)):
            column.update(own[own >= j].tolist())
            if (room := room - len(column)) < 0:
                return None
            if below := column - {j}:
                columns[min(below)] |= below
        lengths = np.array([len(column) for column in columns], int)
        rows = np.array([i for column in columns for i in sorted(column)], int)
        owners = np.repeat(np.arange(len(order)), lengths)
        colours = _colours(linked)
        probes = np.zeros((colours.max(initial=-1) + 1, len(theta)))
        probes[colours, order] = _STEP * scales[order]
        present = np.asarray(linked[rows, owners]).ravel() if len(rows) else np.zeros(0, bool)
        starts, sources = np.append(0, np.cumsum(lengths)), colours[rows] * len(order) + owners
        return cls(order, scales[order], starts, rows, probes, sources, present)

    def factors(self, function: Function, thetas: Array, slopes: Array) -> tuple[Array, np.ndarray]:
        """The Hessian's factor at each of ``thetas``, and whether it is positive definite."""
        changes = np.empty((len(thetas), len(self.probes), len(self.order)))
        for k, probe in enumerate(self.probes):
            changes[:, k] = self.slopes(function(thetas + probe)[1]) - slopes
        entries = np.take(changes.reshape(len(thetas), -1), self.sources, axis=1)
        entries *= self.present / _STEP
        return entries, factorize(entries, self.starts, self.rows)

    def slopes(self, gradients: Array) -> Array:
        """Gradients in this pattern's order and units."""
        return np.take(gradients, self.order, axis=1) * self.scales

    def whiten(self, factors: Array, which: np.ndarray, slopes: Array) -> Array:
        """Slopes along independent steps of one sd."""
        return solve(factors, which, self.starts, self.rows, slopes, False)

    def moved(self, thetas: Array, factors: Array, which: np.ndarray, steps: Array) -> Array:
        """``thetas`` after such steps."""
        moved = thetas.copy()
        moves = solve(factors, which, self.starts, self.rows, steps, True)
        moved[:, self.order] += moves * self.scales
        return moved

    def log_roots(self, factors: Array) -> Array:
        """Half the log-determinant of each Hessian."""
        return np.log(factors[:, self.starts[:-1]]).sum(axis=1)


def _links(function: Function, theta: Array, scales: Array, moving: np.ndarray) -> sparse.csr_array:
    """Which of ``moving`` change which one's gradient."""
    theta = theta.copy()
    theta[moving] += 0.1 * scales[moving] * np.random.default_rng(0).standard_normal(len(moving))
    base, blocks = function(theta[None])[1], [sparse.csr_array((0, len(moving)), dtype=bool)]
    for first in range(0, len(moving), 128):
        chosen = moving[first : first + 128]
        thetas = np.tile(theta, (len(chosen), 1))
        thetas[np.arange(len(chosen)), chosen] += 0.1 * scales[chosen]
        changes = np.abs(function(thetas)[1] - base) * scales
        blocks.append(sparse.csr_array(changes[:, moving] > 1e-9))
    linked = sparse.vstack(blocks)
    return sparse.csr_array(linked + linked.T + sparse.eye_array(len(moving), dtype=bool))


def _neighbours(linked: sparse.csr_array) -> list[np.ndarray]:
    return np.split(linked.indices, linked.indptr[1:-1])[: linked.shape[0]]


def _colours(linked: sparse.csr_array) -> np.ndarray:
    """Colours such that no position meets one twice among itself and its later neighbours.

    Nor does it meet such a colour among its earlier ones, so each entry is read from the probe of
    its later position, in the gradient of its earlier one.
    """
    neighbours, colours = _neighbours(linked), np.full(linked.shape[0], -1)
    met: list[set[int]] = [set() for _ in neighbours]
    late: list[set[int]] = [set() for _ in neighbours]
    for j in range(len(colours) - 1, -1, -1):
        own = neighbours[j].tolist()
        taken = set().union(*(met[i] if i <= j else late[i] for i in own))
        colours[j] = colour = min(set(range(len(taken) + 1)) - taken)
        for i in own:
            met[i].add(colour)
            if i <= j:
                late[i].add(colour)
    return colours
