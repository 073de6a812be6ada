"""Calling any distribution's sampler, whatever its habits, and checking what comes back."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.op import RandomVariable

from pymc_postbayes._data import Array
from pymc_postbayes.generalized.simulation.graph import NoiseGraph, is_random
from pymc_postbayes.generalized.simulation.stratified import TableGenerator, stratified
from pymc_postbayes.losses.quadrature import shares_parameters

Values = Sequence[np.ndarray]
Sampler = Callable[[np.random.Generator], Any]

#: Past this many random numbers a row, spreading them evenly gains less than inversion costs.
MOST_COLUMNS = 64


class SimulatorError(ValueError):
    """A simulator raised, or returned something that cannot be used."""


@dataclass(frozen=True)
class Habits:
    """What a few trial calls show about a simulator.

    Attributes
    ----------
    columns
        If each row is a function of that row's own random numbers, how many it takes; else zero.
    resizable
        Whether that holds for any number of rows, and not just for as many as the data have.
    """

    columns: int = 0
    resizable: bool = False


class Simulator(ABC):
    """Draws from the distribution of one observed variable, at given parameter values.

    It is called for whole data sets, since the law of a row may depend on how many there are,
    unless trial calls prove that its rows have nothing to do with each other.

    Parameters
    ----------
    name
        The observed variable, for messages.
    shape, event
        The shape of a data set, and of one of its rows.
    per_row
        Whether each row has parameters of its own.
    """

    def __init__(
        self, name: str, shape: tuple[int, ...], event: tuple[int, ...], per_row: bool
    ) -> None:
        self.name, self.shape, self.event, self.per_row = name, shape, event, per_row
        self.rows = math.prod(shape) // math.prod(event)
        self._habits: Habits | None = None

    @abstractmethod
    def _sampler(self, values: Values, shape: tuple[int, ...]) -> Sampler:
        """A function from a generator to a data set of this shape."""

    def dataset(self, values: Values, rng: np.random.Generator, length: int | None = None) -> Array:
        """One data set, as finite numbers in the data's shape, or with another ``length``."""
        return self._datasets(values, [rng], length)[0]

    def _datasets(
        self, values: Values, sources: Iterable[np.random.Generator], length: int | None = None
    ) -> Array:
        shape = self.shape if length is None else (length, *self.shape[1:])
        try:
            sampler = self._sampler(values, shape)
            parts = [np.array(sampler(source), dtype=float) for source in sources]
        except Exception as error:
            raise self._failure(f"raised {error!r}", values, _VALID) from error
        for found in {part.shape for part in parts} - {shape}:
            if not _fits(found, shape):
                problem = f"returned the shape {found}, where the data have {shape},"
                raise self._failure(problem, values, "It must return one data set like them.")
        draws = np.concatenate(parts, axis=None).reshape(len(parts), *shape)
        if not np.isfinite(draws).all():
            raise self._failure(f"returned {draws[~np.isfinite(draws)][0]}", values, _VALID)
        return draws

    def draw(
        self, values: Values, rng: np.random.Generator, count: int, *, even: bool = False
    ) -> Array:
        """Draw ``count`` rows, or ``count`` data sets where each row has its own parameters.

        With ``even``, the rows' random numbers are evenly spread where that leaves each row's
        distribution as it is. Otherwise the draws are as independent as the simulator makes them.
        """
        if self.per_row:
            return self._datasets(values, [rng] * count).reshape(count, self.rows, *self.event)
        habits = self.habits(values)
        length = count if habits.resizable else self.rows
        calls, spare = -(-count // length), -count % length
        sources = [rng] * calls
        if even and habits.columns:
            tables = (stratified(length, habits.columns, rng) for _ in range(calls))
            sources = [TableGenerator(rng.bit_generator, table) for table in tables]
        draws = self._datasets(values, sources, count if habits.resizable else None)
        draws = draws.reshape(-1, *self.event)
        # Any rows of a data set may go, but not just the last: they might come sorted.
        return np.delete(draws, rng.permutation(length)[:spare], axis=0) if spare else draws

    def habits(self, values: Values) -> Habits:
        """The simulator's habits, as first seen."""
        return self._habits or self.examine(values)

    def examine(self, values: Values) -> Habits:
        """Try the simulator at these values, refuse it if it ignores its seed, and note habits."""
        first, again, *others = (
            self.dataset(values, np.random.default_rng(seed)) for seed in (0, 0, 1, 2, 3)
        )
        remedy = "Draw every random number from the `rng` that it is given."
        if not np.array_equal(first, again):
            raise self._failure("gave two results for one seed", values, remedy)
        varied = np.ptp(first.reshape(self.rows, -1), axis=0).any()
        if varied and not self.per_row and all(np.array_equal(first, x) for x in others):
            raise self._failure("gave one result for every seed", values, remedy)
        plain = self.per_row or not varied or self.rows != self.shape[0]
        self._habits = Habits() if plain else self._shuffle_test(values)
        return self._habits

    def _shuffle_test(self, values: Values) -> Habits:
        """Deal the same rows of noise to calls in several ways, and see if the same rows return."""
        rng = np.random.default_rng(0)
        counter = TableGenerator(np.random.PCG64(0), np.empty((self.rows, 0)))
        self.dataset(values, counter)
        if not 0 < counter.used <= MOST_COLUMNS:
            return Habits()
        calls = max(2, -(-100 // self.rows))
        noise = rng.uniform(1e-9, 1 - 1e-9, (calls * self.rows, counter.used))

        def pooled(parts: int) -> Array:
            tables = np.split(rng.permutation(noise), parts)
            sources = [TableGenerator(np.random.PCG64(rng.integers(2**63)), x) for x in tables]
            rows = [self.dataset(values, source, len(source.table)) for source in sources]
            return np.sort(np.concatenate(rows), axis=0)

        def repeats(parts: int) -> bool:
            try:
                return np.allclose(pooled(parts), rows, rtol=1e-14, atol=1e-9 * spread)
            except SimulatorError:
                return False

        try:
            rows = pooled(calls)
        except SimulatorError:
            return Habits()
        spread = np.subtract(*np.quantile(rows, [0.75, 0.25], axis=0))
        # Rows with few distinct values could match by chance, so those are dealt more often.
        deals = 1 if len(np.unique(rows)) > 50 else 8
        if not all(repeats(calls) for _ in range(deals)):
            return Habits()
        return Habits(counter.used, all(repeats(1) for _ in range(deals)))

    def _failure(self, problem: str, values: Values, remedy: str) -> SimulatorError:
        shown = ", ".join(np.array2string(np.squeeze(x), threshold=8) for x in values)
        return SimulatorError(
            f"The simulator of {self.name!r} {problem} at the parameter values ({shown}). {remedy}"
        )


_VALID = (
    "No draw is dropped, since that would bias the posterior. Make it return finite numbers "
    "there, or choose priors that rule such values out."
)


def _fits(found: tuple[int, ...], wanted: tuple[int, ...]) -> bool:
    return [n for n in found if n != 1] == [n for n in wanted if n != 1]


class FunctionSimulator(Simulator):
    """A sampler written in Python: ``pm.Simulator``, ``CustomDist(random=...)`` or NumPy's own."""

    def __init__(self, op: RandomVariable, *args: Any) -> None:
        super().__init__(*args)
        self.op = op
        self._style: str | None = None

    def _sampler(self, values: Values, shape: tuple[int, ...]) -> Sampler:
        if self._style is None:
            styles = ["bare", "padded", "sized by rows", *["row by row"] * self.per_row]
            # If no way of calling gives a data set, the plainest shows the user what is wrong.
            self._style = next((x for x in styles if self._works(x, values)), styles[0])
        return self._in_style(self._style, values, shape)

    def _works(self, style: str, values: Values) -> bool:
        try:
            draws = self._in_style(style, values, self.shape)(np.random.default_rng(0))
            return _fits(np.shape(draws), self.shape)
        except Exception:
            return False

    def _in_style(self, style: str, values: Values, shape: tuple[int, ...]) -> Sampler:
        function = self.op.rng_fn
        size = shape[:1] if style == "sized by rows" else shape[: len(shape) - self.op.ndim_supp]
        params = [
            np.array(x, ndmin=len(size) + core) if style == "padded" else _unpadded(x, core)
            for x, core in zip(values, self.op.ndims_params, strict=True)
        ]
        if style != "row by row":  # copies, since a simulator may change its arguments
            return lambda rng: function(rng, *[x.copy() for x in params], size or None)
        rows = [
            [np.asarray(x[i]) if x.shape[:1] == shape[:1] else x for x in params]
            for i in range(shape[0])
        ]
        return lambda rng: [function(rng, *[x.copy() for x in row], (1, *size[1:])) for row in rows]


def _unpadded(value: np.ndarray, rank: int) -> np.ndarray:
    """A parameter without the leading axes that PyTensor pads it with."""
    shape = np.shape(value)
    while len(shape) > rank and shape[0] == 1:
        shape = shape[1:]
    return np.asarray(value).reshape(shape)


class GraphSimulator(Simulator):
    """A sampler written in PyTensor, run as a black box."""

    def __init__(self, graph: NoiseGraph, *args: Any) -> None:
        super().__init__(*args)
        self.graph = graph

    @cached_property
    def _function(self) -> Callable[..., np.ndarray]:
        return self.graph.sampler()

    def _sampler(self, values: Values, shape: tuple[int, ...]) -> Sampler:
        return lambda rng: self._function(rng, shape[0], *values)

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_function"}


def simulator_for(
    dist: TensorVariable, shape: Sequence[int], name: str, event: Sequence[int] | None = None
) -> tuple[Simulator, list[TensorVariable]]:
    """Return a simulator of ``dist``, and the graphs of the parameter values that it takes.

    Parameters
    ----------
    dist
        Any PyMC distribution.
    shape
        The shape of the observed data.
    name
        The observed variable, for messages.
    event
        The shape of one row; by default, all axes but the first.
    """
    shape = tuple(int(n) for n in shape)
    event = shape[1:] if event is None else tuple(event)
    axes = shape[: len(shape) - len(event)]

    def settings(read: Sequence[TensorVariable]) -> tuple[Any, ...]:
        # Simulators often take vectors that their signature does not declare, so an axis is one
        # of rows only if it is as long as the data. Where its length is unknown, PyMC's rule holds.
        lengths = {n for x in read for n in x.type.shape} - {1}
        unknown = None in lengths and not shares_parameters(dist, len(axes))
        return name, shape, event, unknown or not lengths.isdisjoint(axes)

    op = dist.owner.op
    if isinstance(op, RandomVariable):
        params = list(op.dist_params(dist.owner))
        if not _hold_noise(params):
            return FunctionSimulator(op, *settings(params)), params
    graph = NoiseGraph.of(dist, shape)
    return GraphSimulator(graph, *settings(graph.params + graph.constants)), graph.params


def _hold_noise(params: Sequence[TensorVariable]) -> bool:
    """Whether a parameter is drawn anew for each data set, as a nested ``.dist`` is."""
    named = [x for x in ancestors(params) if x.name]
    return any(is_random(node) for node in toposort(params, blockers=named))
