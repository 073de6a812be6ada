"""The Ops behind ``Generalized`` and ``LossPotential``, and their log-densities."""

import hashlib
import sys
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable
from pymc.logprob.abstract import _logprob
from pymc.pytensorf import collect_default_updates
from pymc.stats.log_density import compute_log_density
from pytensor.compile import SharedVariable
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor import TensorVariable

from pymc_postbayes._data import as_values
from pymc_postbayes._evaluate import evaluate
from pymc_postbayes._host import resolve_shapes
from pymc_postbayes._ops import LossMarker
from pymc_postbayes.generalized.settings import Settings
from pymc_postbayes.generalized.template import Template
from pymc_postbayes.generalized.term import Term
from pymc_postbayes.losses.base import Loss
from pymc_postbayes.losses.log import LogLoss


@dataclass(frozen=True, eq=False)
class Record:
    """What an Op knows beside its inputs.

    The inputs are the term's own, then the rate, the weights and the penalty, then ``shifted`` free
    variables, their adjusted forms, and the data that tuning relied on. ``fingerprint`` is a
    digest of those data, or None if the tuning holds for any.
    """

    name: str
    settings: Settings
    template: Template | None
    loss: Loss | None
    nodes: int | None = None
    shifted: int = 0
    ignored: np.ndarray | None = None
    fingerprint: str | None = None

    def split(self, inputs: Sequence[Any]) -> tuple[Any, Any, Any, dict[Any, Any], Any]:
        """The term's inputs, the rate, the weights, the shift and the watched data."""
        own, k = len(self.template.placeholders) if self.template else 1, self.shifted
        rate, weights, _, *rest = inputs[own:]
        shift = dict(zip(rest[:k], rest[k : 2 * k], strict=True))
        return inputs[:own], rate, weights, shift, rest[2 * k :]

    def term(self, inputs: Sequence[Any], observed: TensorVariable | None) -> Term:
        own, rate, weights, shift, _ = self.split(inputs)
        if observed is None:
            values = np.arange(np.prod(evaluate(resolve_shapes([own[0].shape])[0])), dtype=float)
        else:
            values = as_values(self.name, evaluate(observed))
        frequencies = evaluate(weights) if weights.ndim else None
        if observed is None and frequencies is not None:
            frequencies = frequencies.ravel()
        term = Term(self.name, self.settings, self.loss, self.template, own, values, frequencies)
        rate = float(evaluate(rate))
        term = term.rebuilt(shift=shift, penalty=inputs[len(own) + 2])
        return term.rebuilt(nodes=self.nodes, rate=rate, ignored=self.ignored)

    def check_fresh(self, inputs: Sequence[Any], observed: TensorVariable | None) -> None:
        """Stop if the data are not those that the loss was tuned for."""
        if self.fingerprint not in (None, fingerprint(self.data(inputs, observed))):
            raise ValueError(self.stale_message)

    def data(self, inputs: Sequence[Any], observed: TensorVariable | None) -> list[Any]:
        _, _, weights, _, watched = self.split(inputs)
        return [weights, *watched] if observed is None else [observed, weights, *watched]

    @property
    def stale_message(self) -> str:
        return (
            f"The data of {self.name!r} have changed since its loss was tuned. "
            "Call pb.calibrate(model) before fitting again."
        )


class _Recorded(LossMarker):
    """Ops whose inner graphs may agree while their records differ."""

    record: Record
    __eq__, __hash__ = object.__eq__, object.__hash__


class GeneralizedRV(_Recorded, SymbolicRandomVariable):
    """Draws as its base distribution does, and has minus the scaled loss as its log-density."""

    default_output = 0
    _print_name = ("Generalized", "\\operatorname{Generalized}")


class LossPotentialOp(_Recorded, OpFromGraph):
    """Passes on the log-density, its last input; the others let us read the term back."""

    def pullback(self, inputs: Sequence[Any], outputs: Any, cotangents: Any) -> Any:
        # A potential has no log-density hook. Samplers that take gradients come by here.
        self.record.check_fresh(inputs[:-1], None)
        return [pt.zeros_like(x, dtype="float64") for x in inputs[:-1]] + [cotangents[0]]

    L_op = pullback

    def connection_pattern(self, node: Any) -> list[list[bool]]:
        return [[True] for _ in node.inputs]


def apply(record: Record, inputs: Sequence[Variable]) -> TensorVariable:
    """Make the variable that ``record`` describes."""
    if record.template is None:
        return _potential(record, inputs)
    template = record.template
    spare = [x.type() for x in inputs[len(template.placeholders) :]]
    updates = collect_default_updates(
        inputs=template.placeholders, outputs=[template.dist], must_be_shared=False
    )
    op = GeneralizedRV(
        inputs=[*template.placeholders, *spare],
        outputs=[template.dist, *updates.values()],
        ndim_supp=template.dist.owner.op.ndim_supp,
    )
    op.record = record
    return op(*inputs)


def read(variable: TensorVariable, observed: TensorVariable | None) -> Term:
    """The term of a variable made by :func:`apply`."""
    return variable.owner.op.record.term(inputs_of(variable), observed)


def inputs_of(variable: TensorVariable) -> list[Variable]:
    node = variable.owner
    return node.inputs[:-1] if isinstance(node.op, LossPotentialOp) else node.inputs


def fingerprint(data: Sequence[TensorVariable]) -> str:
    digest = hashlib.sha256()
    for values in evaluate(list(data)):
        digest.update(np.ascontiguousarray(values, dtype=float))
    return digest.hexdigest()


def _potential(record: Record, inputs: Sequence[Variable]) -> TensorVariable:
    [losses], rate, weights, _, _ = record.split(inputs)
    term = record.term(inputs, None)
    weights = weights.reshape(losses.shape) if weights.ndim else weights
    logp = -rate * term.objective((weights * losses).sum())
    if record.fingerprint:
        logp = _guarded(logp, record.data(inputs, None), record)
    placeholders = [x.type() for x in (*inputs, logp)]
    op = LossPotentialOp(
        placeholders, [placeholders[-1] + 0], inline=True, on_unused_input="ignore", name="Loss"
    )
    op.record = record
    return op(*inputs, logp)


@_logprob.register(GeneralizedRV)
def _log_density(op: GeneralizedRV, values: Sequence[Any], *inputs: Any, **kwargs: Any) -> Any:
    [observed], record = values, op.record
    _, rate, weights, _, _ = record.split(inputs)
    if _called_by(compute_log_density):
        return _log_likelihood(record, record.term(inputs, observed), observed)
    record.check_fresh(inputs, observed)
    term = record.term(inputs, observed)
    logp = -rate * term.objective(term.with_data(term.total))
    baked = record.data(inputs, observed) if record.fingerprint else [observed, weights]
    return _guarded(logp, baked, record)


def _log_likelihood(record: Record, term: Term, observed: TensorVariable) -> TensorVariable:
    """Keep a loss out of the group that ArviZ's leave-one-out reads as log-likelihoods."""
    plain = term.frequencies is None and term.rate == 1 and not term.shift
    if plain and isinstance(term.loss, LogLoss):
        return term.on_model(pm.logp(record.template.dist, observed))  # type: ignore[union-attr]
    message = (
        f"{record.name!r} is fitted by a loss, and ArviZ's leave-one-out would be wrong for it, "
        "so it has no log_likelihood. Use pb.compare."
    )
    if not _called_by(pm.sample):
        raise ValueError(message)
    warnings.warn(message, stacklevel=2)  # an error here would lose the finished draws
    return pt.full(observed.shape, np.nan)


def _guarded(logp: TensorVariable, data: Sequence[Any], record: Record) -> TensorVariable:
    """Make a compiled log-density stop if ``data`` change later. It reads a few rows of each."""
    checks = []
    for x in data:
        if any(isinstance(source, SharedVariable) for source in ancestors([x])):
            x = pt.atleast_1d(x)
            length = len(evaluate(x))
            mark = pt.abs(x[:: 1 + length // 32].astype("float64")).sum()
            expected = float(evaluate(mark))
            checks.append(pt.eq(x.shape[0], length) & ~(abs(mark - expected) > 1e-9 * expected))
    return CheckAndRaise(ValueError, record.stale_message)(logp, *checks) if checks else logp


def _called_by(function: Any) -> bool:
    """Whether ``function`` is running. PyMC does not tell a log-density what it is wanted for."""
    frame: Any = sys._getframe()
    while frame and frame.f_code is not function.__code__:
        frame = frame.f_back
    return frame is not None
