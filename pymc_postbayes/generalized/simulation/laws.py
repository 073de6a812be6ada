"""Choosing how a loss gets to see a distribution: exactly, by smooth draws, or as a black box."""

from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pymc.distributions.simulator import SimulatorRV
from pytensor.tensor import TensorVariable

from pymc_postbayes._data import Sample
from pymc_postbayes.generalized.simulation.caller import simulator_for
from pymc_postbayes.generalized.simulation.op import Simulate, Source
from pymc_postbayes.generalized.simulation.step import refuse_other_samplers
from pymc_postbayes.generalized.simulation.written import NotSmooth, smooth_draws
from pymc_postbayes.losses.base import Loss
from pymc_postbayes.losses.law import Atoms, Law
from pymc_postbayes.losses.quadrature import DensityLaw

_HAS_DENSITY: WeakKeyDictionary[type, bool] = WeakKeyDictionary()


def make_law(
    dist: TensorVariable,
    data: Sample,
    shape: tuple[int, ...],
    *,
    name: str,
    loss: Loss | None = None,
    nodes: int | None = None,
    target: str = "ideal",
    seed: int | None = None,
) -> Law:
    """Return the law of ``dist`` by the most exact route that it allows."""
    averaged = target == "averaged"
    written = isinstance(dist.owner.op, CustomSymbolicDistRV)
    if not (averaged or written or data.values.ndim > 1) and has_density(dist):
        return DensityLaw(dist, data, shape, nodes)
    return SimulatedLaw(dist, data, shape, nodes, name=name, averaged=averaged, seed=seed or 0)


def is_simulator(dist: TensorVariable) -> bool:
    """Whether ``dist`` has no density, so that its rows lie along the first axis."""
    return not has_density(dist)


def has_density(dist: TensorVariable) -> bool:
    op = dist.owner.op
    if not isinstance(op, CustomDistRV | CustomSymbolicDistRV):
        return not isinstance(op, SimulatorRV)  # whose logp is a noisy distance
    if type(op) not in _HAS_DENSITY:  # each CustomDist has a class of its own
        try:
            pm.logp(dist, dist.type(), warn_rvs=False)
            _HAS_DENSITY[type(op)] = True
        except (NotImplementedError, RuntimeError, ValueError):
            _HAS_DENSITY[type(op)] = False
    return _HAS_DENSITY[type(op)]


class SimulatedLaw(Law):
    """A law whose atoms are simulations. Its density is exact, if it has one.

    A distribution written in PyTensor becomes a smooth function of fixed noise where it can, and
    any other is a black box.
    """

    def __init__(
        self,
        dist: TensorVariable,
        data: Sample,
        shape: tuple[int, ...],
        nodes: int | None,
        *,
        name: str,
        averaged: bool,
        seed: int,
    ) -> None:
        super().__init__(dist, data, shape, nodes)
        self.name, self.averaged, self.seed = name, averaged, seed
        self.has_density = not averaged and has_density(dist)
        self._density = DensityLaw(dist, data, shape, nodes)

    @cached_property
    def _black_box(self) -> TensorVariable:
        simulator, params = simulator_for(self.dist, self.shape, self.name, self._event)
        simulator.per_row |= self.has_density and not self._density.identical
        source = Source(simulator, self._nodes, self.averaged, self.seed, self.data.size)
        return Simulate(source)(*params)

    @cached_property
    def _smooth(self) -> TensorVariable | None:
        if self.averaged or not self.shape or len(self.shape) == self.dist.owner.op.ndim_supp:
            return None
        # A table of scalar rows is drawn a line at a time.
        flattened = self.shape[1:] != self._event
        lines = self.nodes // int(np.prod(self.shape[1:])) + 1
        count = max(lines, 2) if flattened and self.identical else self.nodes
        try:
            draws = smooth_draws(self.dist, self.shape, not self.identical, count, self.seed)
        except NotSmooth:
            return None
        if flattened:
            draws = draws.ravel() if self.identical else draws.reshape((count, -1))
        return draws.astype("float64")

    @property
    def _event(self) -> tuple[int, ...]:
        return self.data.values.shape[1:]

    @property
    def identical(self) -> bool:  # type: ignore[override]
        if self.has_density and not self._density.identical:
            return False
        return not self._black_box.owner.op.source.simulator.per_row

    @property
    def differentiable(self) -> bool:
        return not self.used_atoms or self._smooth is not None

    @property
    def route(self) -> str:  # type: ignore[override]
        return "black box" if self._smooth is None else "simulated"

    @property
    def family(self) -> Any:
        """No family for the averaged posterior, which a closed form must not stand in for."""
        return self._black_box.owner.op if self.averaged else super().family

    def logp(self, x: TensorVariable) -> TensorVariable:
        if self.averaged:
            raise ValueError('this loss does not simulate, so leave out target="averaged".')
        return self._density.logp(x) if self.has_density else super().logp(x)

    def cdf(self, x: TensorVariable) -> TensorVariable | None:
        return self._density.cdf(x) if self.has_density and not self.columns else None

    def _atoms(self, local: bool) -> Atoms:
        draws = self._smooth
        if draws is None:
            refuse_other_samplers(self.name)
            draws = self._black_box
        masses = pt.full((draws.shape[0],), 1.0 / draws.shape[0].astype("float64"))
        if not self.identical:
            draws = draws.swapaxes(0, 1)
            masses = pt.broadcast_to(masses, (draws.shape[0], draws.shape[1]))
        unrelated = self._smooth is None and not self.identical  # a regression's data sets
        return Atoms(draws, masses, independent=self.averaged or unrelated)
