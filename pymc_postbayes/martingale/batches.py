"""Cutting the draws into batches, and reading each batch's populations."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pymc_postbayes._data import Array
from pymc_postbayes._parallel import map_tasks
from pymc_postbayes.martingale.statistics import Statistics
from pymc_postbayes.predictives.base import Resampler, Stage

_CELLS_IN_CACHE = 2**16
_CELLS_IN_MEMORY = 2**21
_FEWEST_TASKS, _MOST_TASKS = 16, 256


class Readings(NamedTuple):
    """What is kept of some draws. ``thetas`` and ``statistics`` have the steps as a second axis."""

    thetas: Array
    converged: np.ndarray
    statistics: dict[str, Array]
    curves: dict[str, Array]

    @classmethod
    def merged(cls, parts: Sequence["Readings"], join: Callable[[list], Any]) -> "Readings":
        """Apply ``join`` to each list of the matching arrays of ``parts``."""
        thetas, converged, *named = map(list, zip(*parts, strict=True))
        dicts = [{name: join([x[name] for x in each]) for name in each[0]} for each in named]
        return cls(join(thetas), join(converged), *dicts)

    def first(self, count: int) -> "Readings":
        return self.merged([self], lambda arrays: arrays[0][:count])


@dataclass(frozen=True, eq=False)
class Job:
    """All that a worker needs. ``estimator`` is None where no parameters are to be minimised.

    ``shares`` hold how much of the limit's variance each step has reached.
    """

    resampler: Resampler
    statistics: Statistics
    estimator: Any
    shares: Sequence[float]

    def batch(self, total: int) -> int:
        """The draws to take at once. It must not depend on the workers, as the draws do on it."""
        resampler = self.resampler
        minimises = self.estimator is not None and not resampler.knows_thetas
        if resampler.batch is None and not (minimises or self.statistics.functions):
            return max(1, _CELLS_IN_CACHE // resampler.cells)
        most = [resampler.batch, _CELLS_IN_MEMORY // resampler.cells, total // _FEWEST_TASKS]
        if minimises:
            most[1] = self.estimator.batch if resampler.batch is None else most[1]
            most.append(self.estimator.batch)
        return max(1, min(x for x in most if x is not None))

    def read(self, rng: np.random.Generator, draws: range) -> Readings:
        thetas, found, converged = [], [], np.ones(len(draws), bool)
        seed = rng.integers(2**63) if self.estimator else None
        for stage, share in zip(self.resampler.stages(rng, draws), self.shares, strict=True):
            theta, solved = self._parameters(stage, seed, draws, share)
            thetas.append(theta)
            found.append(self.statistics(stage.population))
            for marks in (solved, stage.converged):
                if marks is not None:
                    converged &= marks
        for name in self.statistics.functions:
            converged &= np.isfinite(found[-1][name]).reshape(len(draws), -1).all(axis=1)
        statistics = {name: _by_step([x[name] for x in found]) for name in found[0]}
        return Readings(_by_step(thetas), converged, statistics, dict(stage.curves))

    def _parameters(self, stage: Stage, seed: Any, draws: range, share: float) -> tuple[Array, Any]:
        if stage.thetas is not None:
            return stage.thetas, None
        if self.estimator is None:
            return np.empty((len(draws), 0)), None
        rng = np.random.default_rng(seed)
        return self.estimator.read(stage.population, rng, draws=draws, share=share, size=stage.size)


def run(job: Job, total: int, seed: np.random.SeedSequence, **workers: Any) -> Readings:
    """``total`` draws, or those that were finished before an interrupt."""
    batch = job.batch(total)
    length = batch * -(-total // (batch * _MOST_TASKS))
    starts = range(0, total, length)
    tasks = [
        (own, range(start, min(start + length, total)), batch)
        for own, start in zip(seed.spawn(len(starts)), starts, strict=True)
    ]
    return _joined(map_tasks(_task, job, tasks, description="Resampling", partial=True, **workers))


def _task(job: Job, task: tuple[np.random.SeedSequence, range, int]) -> Readings:
    seed, draws, batch = task
    rng = np.random.default_rng(seed)
    return _joined([job.read(rng, draws[i : i + batch]) for i in range(0, len(draws), batch)])


def _joined(parts: Sequence[Readings]) -> Readings:
    return parts[0] if len(parts) == 1 else Readings.merged(parts, np.concatenate)


def _by_step(arrays: list[Array]) -> Array:
    return arrays[0][:, None] if len(arrays) == 1 else np.stack(arrays, axis=1)
