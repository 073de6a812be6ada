"""The step method that ``pm.sample`` picks for a model with a black box, and for no other."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from types import FrameType
from typing import Any, ClassVar

import numpy as np
import pymc as pm
from pymc.blocking import PointType, StatsType
from pymc.sampling.mcmc import assign_step_methods
from pymc.smc.kernels import SMC_KERNEL
from pymc.step_methods import STEP_METHODS
from pymc.step_methods.compound import BlockedStep, Competence, StepMethodState
from pymc.step_methods.state import dataclass_state
from pymc.util import get_random_generator, get_value_vars_from_user_vars
from pymc.variational import Approximation, Inference
from pytensor.tensor import TensorVariable

from pymc_postbayes._ops import LossMarker
from pymc_postbayes.generalized.simulation.pilot import run_pilot
from pymc_postbayes.generalized.simulation.target import Target, black_boxes
from pymc_postbayes.generalized.simulation.walk import Walk


@dataclass_state
class PseudoMarginalState(StepMethodState):
    tune: bool
    walk: Walk
    window: int


class PseudoMarginal(BlockedStep):
    """Sample every variable of a model whose loss is estimated from a black box's simulations.

    Building it runs a pilot, which fits a first proposal and picks the number of simulations for
    all chains. Each draw then takes as many proposals as make it nearly independent of the last.
    """

    name = "pseudo_marginal"
    stats_dtypes_shapes: ClassVar[dict[str, Any]] = {
        "lp": (np.float64, []),
        "acceptance_rate": (np.float64, []),
        "n_steps": (np.int64, []),
    }
    _state_class = PseudoMarginalState

    def __init__(
        self,
        vars: Sequence[TensorVariable] | None = None,
        *,
        model: pm.Model | None = None,
        initial_point: PointType | None = None,
        rng: Any = None,
        compile_kwargs: Mapping[str, Any] | None = None,
        blocked: bool = True,
    ) -> None:
        model = pm.modelcontext(model)
        point = model.initial_point() if initial_point is None else initial_point
        self.target = Target.of(model, point)
        self.vars = self.target.variables
        if vars is not None and set(get_value_vars_from_user_vars(vars, model)) != set(self.vars):
            raise _refusal(self.target.sources[0].simulator.name, "another step method")
        self.rng = get_random_generator(rng)
        self.tune = True
        self.target.compile(**compile_kwargs or {})
        start = self.target.flatten(point)  # tuning has scaled each variable by about its sd
        self.walk = run_pilot(self.target, start, np.eye(len(start)))
        self.walk.seeds = []  # each chain draws its own
        self.window = 100 * len(self.walk.position) + 100
        self.counts = {
            count_name(source.simulator.name): plan.count
            for source, plan in zip(self.target.sources, self.walk.plans, strict=True)
        }
        self.stats_dtypes_shapes = self.stats_dtypes_shapes | dict.fromkeys(  # type: ignore[misc]
            self.counts, (np.int64, [])
        )
        self.stats_dtypes = [{key: kind for key, (kind, _) in self.stats_dtypes_shapes.items()}]

    def step(self, point: PointType) -> tuple[PointType, StatsType]:
        walk, target = self.walk, self.target
        if not walk.seeds:
            walk.position = target.flatten(point)
            walk.restart(target, self.rng)
        steps = -(-walk.repeats // 3) if self.tune else walk.repeats
        acceptance = walk.advance(target, self.rng, steps, tune=self.tune)
        if len(walk.history) >= self.window:
            walk.refit()
            self.window *= 2
        values = zip(self.vars, target.split(walk.position), strict=True)
        stats = {"lp": walk.logp, "acceptance_rate": acceptance, "n_steps": steps} | self.counts
        return {x.name: value for x, value in values}, [stats]

    def stop_tuning(self) -> None:
        if len(self.walk.history) >= self.window // 3:
            self.walk.refit()
        self.walk.history = []
        self.tune = False

    @staticmethod
    def competence(var: TensorVariable, has_grad: bool) -> int:
        """Outbid every other method, for all variables of a model with a black box.

        PyMC passes the variable but not its model, so that is read from the caller. A mark on the
        variable would miss those declared later, and would stick to copies without the black box.
        """
        for frame in _callers():
            if frame.f_code is assign_step_methods.__code__:
                model, logp = frame.f_locals["model"], frame.f_locals.get("model_logp")
                ours = any(isinstance(rv.owner.op, LossMarker) for rv in model.observed_RVs)
                if ours and black_boxes([model.logp() if logp is None else logp]):
                    return Competence.IDEAL + 1
        return Competence.INCOMPATIBLE


STEP_METHODS.append(PseudoMarginal)


def count_name(name: str) -> str:
    """The entry of ``sample_stats`` that holds a variable's number of simulations."""
    return f"{name}_simulations"


def refuse_other_samplers(name: str) -> None:
    """Raise if a black box's log-density is being built for a sampler that would keep its seeds."""
    for frame in _callers():
        owner = frame.f_locals.get("self") if "self" in frame.f_code.co_varnames[:1] else None
        sampler = isinstance(owner, BlockedStep | SMC_KERNEL | Inference | Approximation)
        if sampler and not isinstance(owner, PseudoMarginal):
            raise _refusal(name, type(owner).__name__)


def _refusal(name: str, sampler: str) -> ValueError:
    return ValueError(
        f"The loss of {name!r} is estimated from a black box's simulations, which {sampler} would "
        "take for exact. Call pm.sample() with no `step`, and it picks a pseudo-marginal sampler."
    )


def _callers() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame is not None:
        yield frame
        frame = frame.f_back
