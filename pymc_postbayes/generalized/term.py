"""One source of data in a model: its rows, its loss, and the graphs that join them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.scan.op import Scan
from pytensor.tensor import TensorVariable
from pytensor.tensor.extra_ops import CumOp

from pymc_postbayes._data import Array, Sample, as_weights
from pymc_postbayes.generalized.settings import Settings
from pymc_postbayes.generalized.simulation.laws import is_simulator, make_law
from pymc_postbayes.generalized.template import Template, substitute, without_draws
from pymc_postbayes.losses.base import Loss, LossGraph
from pymc_postbayes.losses.law import Law
from pymc_postbayes.losses.quadrature import shares_parameters

MAX_COLUMNS = 50
ZERO = pt.constant(0.0, dtype="float64")


@dataclass(frozen=True, eq=False)
class Term:
    """An observed variable or a ``LossPotential``. Its log-density is ``-rate * objective(total)``.

    Attributes
    ----------
    settings
        What the user asked for; None for an ordinary observed variable.
    loss, nodes, rate
        The loss with its data-driven settings filled in, the number of atoms, and the learning
        rate. A potential has no ``loss``, ``template`` or ``law``.
    template, inputs
        The distribution, and its parameters in the model. A potential's one input is its losses.
    observed, frequencies
        The data in the variable's own shape, and the user's weights, if any.
    ignored
        Marks mislabelled leverage points, whose loss counts as zero.
    shift, penalty
        The sandwich adjustment: for each free variable, the graph that takes its place in the loss;
        and what is then added to the loss.
    """

    name: str
    settings: Settings | None
    loss: Loss | None
    template: Template | None
    inputs: Sequence[Variable]
    observed: Array
    frequencies: Any = None
    nodes: int | None = None
    rate: float = 1.0
    shift: Mapping[Variable, Variable] = field(default_factory=dict)
    penalty: TensorVariable = ZERO
    ignored: np.ndarray | None = None

    def rebuilt(self, **changes: Any) -> Self:
        """A copy with other fields, such as ``nodes`` or ``loss``."""
        return replace(self, **changes)

    @cached_property
    def data(self) -> Sample:
        """The independent units, with their frequencies.

        A table's rows are the units if the distribution is multivariate, a simulator, or one
        Normal for every row. Otherwise its entries are. A time series is a single unit.
        """
        values, weights = self.observed, self.frequencies
        if self.template is None or is_simulator(self.template.dist):
            units = values.shape[:1]
        elif self.template.dist.owner.op.ndim_supp:
            units = values.shape[: values.ndim - self.template.dist.owner.op.ndim_supp]
        else:
            units = (
                values.shape[:1] if _has_normal_rows(self.template.dist, values) else values.shape
            )
        if weights is not None and len(units) > 1:
            with self.naming():
                weights = np.broadcast_to(np.asarray(weights).T, units[::-1]).T.ravel()
        rows = values.reshape(-1, *values.shape[len(units) :])
        return Sample(rows, as_weights(self.name, weights, len(rows)))

    @cached_property
    def independent(self) -> bool:
        """Whether the rows are independent given the parameters, as far as the graph shows."""
        if self.template is None:
            return True
        dist = self.template.dist
        if is_simulator(dist):
            return not (self.observed.ndim == 1 and _accumulates(dist))
        return self.observed.ndim > dist.owner.op.ndim_supp

    @property
    def fixed_nodes(self) -> int | None:
        """The number of atoms, where the user or the loss sets it and tuning does not."""
        if self.settings is not None and self.settings.simulations:
            return self.settings.simulations
        simulates = self.template is not None and is_simulator(self.template.dist)
        return self.loss.simulations if simulates and self.loss else None

    @cached_property
    def law(self) -> Law | None:
        """The distribution as the loss sees it, over the template's placeholders."""
        if self.template is None:
            return None
        settings = self.settings or Settings(self.loss)
        with self.naming():
            law = make_law(
                self.template.dist,
                self.data,
                self.observed.shape,
                name=self.name,
                loss=self.loss,
                nodes=self.fixed_nodes if self.nodes is None else self.nodes,
                target=settings.target,
                seed=settings.seed,
            )
        law.inputs = dict(zip(self.template.placeholders, self.inputs, strict=True))
        return law

    @property
    def dist(self) -> TensorVariable:
        """The base distribution, over the model's variables."""
        return self.on_model(self.template.dist)  # type: ignore[union-attr]

    def on_model(self, graphs: Any) -> Any:
        """Rewrite a graph made from ``law``, or a list of them, over the model's variables."""
        if isinstance(graphs, Variable):
            return self.on_model([graphs])[0]
        return self.template.fill(graphs, self.inputs) if self.template else graphs

    def tabulate(self, sample: Sample | None = None) -> tuple[np.ndarray, ...]:
        """The arrays to feed ``tables``, for the term's own data or for others."""
        if sample is None:
            return self._own_tables
        if self.loss is None or self.law is None:
            return sample.values, sample.weights
        if self.ignored is not None:
            sample = Sample(sample.values, sample.weights * ~self.ignored)
        with self.naming():
            return tuple(map(np.asarray, self.loss.tabulate(sample, self.law)))

    @cached_property
    def _own_tables(self) -> tuple[np.ndarray, ...]:
        return self.tabulate(self.data)

    @cached_property
    def tables(self) -> tuple[TensorVariable, ...]:
        """Placeholders in ``total`` and ``rows`` for what :meth:`tabulate` returns."""
        return tuple(pt.tensor(dtype=x.dtype, shape=(None,) * x.ndim) for x in self.tabulate())

    @cached_property
    def _graph(self) -> LossGraph:
        if self.loss is None or self.law is None:
            rows = self.inputs[0].ravel()
            return LossGraph((self.tables[1] * rows).sum(), rows, additive=True)
        tables = self.tables
        with self.naming():
            graph = self.loss.graph(self.law, *tables)
        total, rows = self.on_model(without_draws([graph.total, graph.rows]))
        rows = rows if self.ignored is None else pt.switch(self.ignored, 0.0, rows)
        return replace(graph, total=total, rows=rows)

    @property
    def total(self) -> TensorVariable:
        """n D, over the model's variables and ``tables``."""
        return self._graph.total

    @property
    def rows(self) -> TensorVariable:
        """Each row's loss, or its influence on a loss that is no sum."""
        return self._graph.rows

    @property
    def is_mixture(self) -> bool:
        return self.law is not None and "Mixture" in type(self.law.family).__name__

    @property
    def kinked(self) -> bool:
        return self.loss is not None and self.loss.kinked

    @property
    def additive(self) -> bool:
        return self._graph.additive

    @property
    def route(self) -> str:
        """How the loss is computed: in closed form, by quadrature, or by simulation."""
        _ = self._graph  # building it tells whether the loss reads atoms
        return self.law.route if self.law and self.law.used_atoms else "closed form"

    def with_data(self, graph: TensorVariable) -> TensorVariable:
        """Feed ``tables`` the term's own data."""
        # No static shapes: a table of length one must not turn into a broadcast.
        data = {
            x: x.type.make_constant(y) for x, y in zip(self.tables, self.tabulate(), strict=True)
        }
        return substitute([graph], data)[0]

    def adjusted(self, graph: TensorVariable) -> TensorVariable:
        """Evaluate ``graph`` at the adjusted parameters, as the posterior does the loss."""
        return substitute([graph], dict(self.shift))[0]

    def objective(self, total: TensorVariable) -> TensorVariable:
        """The loss ``total`` with the whole adjustment."""
        return self.adjusted(total) + self.penalty if self.shift else total

    @contextmanager
    def naming(self) -> Iterator[None]:
        """Add the variable's name to a refusal."""
        try:
            yield
        except ValueError as error:
            if repr(self.name) not in str(error):
                loss = type(self.loss).__name__ if self.loss else "the loss"
                error.args = (f"Cannot apply {loss} to {self.name!r}: {error}",)
            raise


def _has_normal_rows(dist: TensorVariable, values: Array) -> bool:
    return (
        isinstance(dist.owner.op, pm.Normal)
        and values.ndim == 2
        and 2 <= values.shape[1] <= min(MAX_COLUMNS, len(values))
        and shares_parameters(dist, 1)
    )


def _accumulates(dist: TensorVariable) -> bool:
    """Whether a written simulator carries its noise from one row to the next."""
    op = dist.owner.op
    if not isinstance(op, OpFromGraph):
        return False
    for x in ancestors(op.inner_outputs):
        if x.owner and isinstance(x.owner.op, CumOp) and x.ndim == 1:
            return True
        if x.owner and isinstance(x.owner.op, Scan) and getattr(x, "ndim", 0) == 1:
            return x.owner.op.info.n_sit_sot + x.owner.op.info.n_mit_sot > 0
    return False
