"""Scaling a rate until intervals cover on bootstrap samples (Syring and Martin 2019).

Each sample's posterior is taken as Gaussian, with the mode and curvature of its own loss. A rate
then only scales the intervals, so the one that covers is read off without a search.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from pymc_postbayes._data import Array, resamples
from pymc_postbayes._optimize import Minimum
from pymc_postbayes._parallel import map_tasks
from pymc_postbayes.generalized.objective import TermFunction
from pymc_postbayes.generalized.sandwich import Spread
from pymc_postbayes.generalized.settings import Calibration
from pymc_postbayes.generalized.tuning import Tuning
from pymc_postbayes.martingale.fitting.descent import Objectives, Well
from pymc_postbayes.martingale.fitting.risk import Risk
from pymc_postbayes.martingale.fitting.simulated import Descent

LEVEL = 0.9
RESAMPLES = 1000
_MOST_CURVED = 20  # parameters; past this, and for a rough loss, all samples share one curvature


def by_coverage(tuning: Tuning, seed: np.random.SeedSequence, **workers: Any) -> list[Calibration]:
    """The tuning's calibrations, with each automatic rate scaled."""
    found = []
    for function, calibration in zip(tuning.functions, tuning.calibrations, strict=True):
        term = function.term
        if term.settings is not None:
            if term.name not in tuning.spreads:
                raise ValueError(
                    f'"coverage" needs the minimiser of the loss of {term.name!r}, but '
                    f'{calibration.reason.split(",")[0]}. Use "sandwich" or "predictive".'
                )
            job = _Bootstrap(function.parameters, term, tuning.spreads[term.name])
            batch = int(np.clip(2**20 // len(term.data.weights), 1, 100))
            tasks = [(own, batch) for own in seed.spawn(-(-RESAMPLES // batch))]
            errors = np.concatenate(map_tasks(_Bootstrap.errors, job, tasks, **workers))
            calibration = _scaled(calibration, errors, term.name)
        found.append(calibration)
    return found


def _scaled(calibration: Calibration, errors: Array, name: str) -> Calibration:
    nominal = special.ndtri((1 + LEVEL) / 2)
    if not 0 < (reach := np.quantile(errors, LEVEL, method="higher")) < np.inf:
        raise ValueError(
            f'The loss of {name!r} has no clear minimum on many bootstrap samples. Use "sandwich".'
        )
    factor = float(nominal / reach) ** 2
    reason = (
        f"{LEVEL:.0%} intervals covered on {np.mean(errors < nominal):.0%} of {len(errors)} "
        f"bootstrap samples under the sandwich rate, and on {LEVEL:.0%} under {factor:.2f} times it"
    )
    return replace(calibration, rate=calibration.rate * factor, method="coverage", reason=reason)


@dataclass(eq=False)
class _Bootstrap:
    parameters: Any
    term: Any
    spread: Spread

    def __reduce__(self) -> tuple[Any, ...]:
        return _Bootstrap, (self.parameters, self.term, self.spread)

    def errors(self, task: tuple[np.random.SeedSequence, int]) -> Array:
        """How many of its own sds each parameter's estimate lies from the full data's."""
        spread, rng = self.spread, np.random.default_rng(task[0])
        weights, basis = (
            resamples(self.term.data.weights, task[1], rng),
            spread.basis * spread.stretch,
        )
        moving = spread.basis.any(axis=1)
        sds = np.linalg.norm(spread.basis[moving], axis=1)
        if self._risk is None:
            mode = Minimum(spread.theta, 0.0, basis, True)
            fits = Descent(self.parameters, self.term, mode, spread.rate).minima(weights, None, rng)
            thetas, good = np.array([x.theta for x in fits]), np.array([x.converged for x in fits])
        else:
            objectives, rough = self._risk.weighted(weights), self.term.kinked or spread.step > 1
            well = Well(spread.theta, basis, kinked=rough).guarded(self.parameters.constrained)
            thetas, _, good = well.resampled(objectives, len(weights), 0.02)
            if not rough and basis.shape[1] <= _MOST_CURVED:
                sds = self._own_sds(objectives, thetas)[:, moving]
        errors = np.abs(thetas - spread.theta)[:, moving] / sds
        return np.where(good[:, None] & np.isfinite(errors), errors, np.inf)

    @cached_property
    def _risk(self) -> Risk | None:
        if TermFunction(self.parameters, self.term)(self.spread.theta)[1] is None:
            return None
        term = self.term.rebuilt(rate=self.spread.rate)
        return Risk(self.parameters, [term], [slice(None)], term.data.weights)

    def _own_sds(self, objectives: Objectives, thetas: Array) -> Array:
        """Each sample's posterior sds, under the full data's rate and adjustment."""
        basis, draws = self.spread.basis * self.spread.stretch, np.arange(len(thetas))
        slopes = [
            (objectives(thetas + x, draws)[1] - objectives(thetas - x, draws)[1]) @ basis / 2
            for x in basis.T
        ]
        matrices = np.nan_to_num(np.stack(slopes, axis=1), posinf=0, neginf=0)
        heights, axes = np.linalg.eigh((matrices + matrices.swapaxes(1, 2)) / 2)
        roots = self.spread.basis @ axes / np.sqrt(heights.clip(1e-2))[:, None]
        return np.linalg.norm(roots, axis=2)
