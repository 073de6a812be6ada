"""Reading a PyMC model: its free variables as one flat, unconstrained vector."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.initial_point import make_initial_point_expression
from pymc.logprob.basic import transformed_conditional_logp
from pymc.logprob.utils import replace_rvs_by_values
from pytensor.graph.replace import graph_replace, vectorize_graph
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable

from pymc_postbayes._data import Array
from pymc_postbayes._evaluate import evaluate, quick_function
from pymc_postbayes._ops import LossMarker
from pymc_postbayes._standardize import own_transform

__all__ = ["Parameters", "evaluate", "parents", "quick_function"]


def parents(model: pm.Model, graphs: Iterable[TensorVariable]) -> list[TensorVariable]:
    """The free variables that ``graphs`` read directly, in the model's order."""
    found = set(ancestors(graphs, blockers=model.basic_RVs))
    return [rv for rv in model.free_RVs if rv in found]


class Parameters:
    """A model's free variables, under their own transforms, as one flat vector.

    Attributes
    ----------
    vector
        The symbolic vector, of length ``size``.
    rvs, slices, shapes
        The free variables; and for each, its place in the vector and its unconstrained shape.
    start
        PyMC's initial point, without jitter.
    discrete
        The free variables that take whole numbers, which no gradient method can move.
    """

    def __init__(self, model: pm.Model) -> None:
        self.model = model
        self.rvs = list(model.free_RVs)
        self.discrete = [rv for rv in self.rvs if not rv.dtype.startswith("float")]
        self.transforms = {rv: own_transform(model.rvs_to_transforms[rv]) for rv in self.rvs}
        self._observed = {rv: model.rvs_to_values[rv] for rv in model.observed_RVs}
        points = evaluate(
            make_initial_point_expression(
                free_rvs=self.rvs,
                rvs_to_transforms=self.transforms,
                initval_strategies=model.rvs_to_initial_values,
                return_transformed=True,
            )
        )
        self.start: Array = np.concatenate([np.zeros(0), *map(np.ravel, points)])
        self.size = len(self.start)
        self.vector = pt.tensor("parameters", dtype="float64", shape=(self.size,))
        self.shapes = {rv: np.shape(x) for rv, x in zip(self.rvs, points, strict=True)}
        ends = np.cumsum([np.size(x) for x in points], dtype=int).tolist()
        self.slices = {
            rv: slice(end - np.size(x), end)
            for rv, x, end in zip(self.rvs, points, ends, strict=True)
        }
        self._values = {rv: self.forward(rv).type() for rv in self.rvs}

    def indices(self, rvs: Iterable[TensorVariable]) -> np.ndarray:
        """The positions of ``rvs`` in the vector."""
        return np.array([i for rv in rvs for i in range(self.size)[self.slices[rv]]], dtype=int)

    @property
    def constrained(self) -> np.ndarray:
        """The positions of the variables that have a transform."""
        return self.indices(rv for rv in self.rvs if self.transforms[rv])

    def names(self, indices: Iterable[int]) -> list[str]:
        """The variables that own these positions."""
        chosen = set(indices)
        return [rv.name for rv in self.rvs if not chosen.isdisjoint(self.indices([rv]))]

    def express(self, graphs: Any) -> Any:
        """Rewrite a graph over the model's variables, or a list, as a function of ``vector``."""
        if isinstance(graphs, TensorVariable):
            return self.express([graphs])[0]
        return self._onto_vector(
            replace_rvs_by_values(
                list(graphs),
                rvs_to_values=self._values | self._observed,
                rvs_to_transforms=self.transforms | dict.fromkeys(self._observed),
            )
        )

    def log_priors(self, *, jacobian: bool = True) -> list[TensorVariable]:
        """Each free variable's elementwise log-prior, as a function of ``vector``."""
        needed = set(ancestors(self.rvs))
        observed = {rv: value for rv, value in self._observed.items() if rv in needed}
        return self._onto_vector(
            transformed_conditional_logp(
                self.rvs,
                rvs_to_values=self._values | observed,
                rvs_to_transforms=self.transforms,
                jacobian=jacobian,
            )
        )

    @property
    def potentials(self) -> list[TensorVariable]:
        """The model's potentials that are not losses. They count as part of the prior."""
        return [
            x for x in self.model.potentials if not (x.owner and isinstance(x.owner.op, LossMarker))
        ]

    def log_prior(self, *, jacobian: bool = True) -> TensorVariable:
        """The joint log-prior, ordinary potentials included, as a function of ``vector``."""
        terms = [*self.log_priors(jacobian=jacobian), *self.express(self.potentials)]
        return pt.add(*(term.sum() for term in terms), 0.0)

    def constrain(
        self, thetas: Array, var_names: Sequence[str] | None = None
    ) -> dict[str, np.ndarray]:
        """Free variables and deterministics, by name, for ``thetas`` of shape (draws, size)."""
        if var_names is None:
            var_names = [x.name for x in (*self.rvs, *self.model.deterministics)]
        outputs = self.express([self.model[name] for name in var_names])
        values = _batched([self.vector], outputs)(thetas)
        return dict(zip(var_names, values, strict=True))

    def unconstrain(self, draws: Mapping[str, Any]) -> Array:
        """The vectors, of shape (draws, size), of each free variable's ``draws`` by name."""
        values = self._unconstrain(*(np.asarray(draws[rv.name]) for rv in self.rvs))
        return np.concatenate([x.reshape(len(x), -1) for x in values], axis=1, dtype=float)

    def forward(self, rv: TensorVariable) -> TensorVariable:
        """The unconstrained value of ``rv``, as a graph over the model's variables."""
        transform = self.transforms[rv]
        return rv if transform is None else transform.forward(rv, *rv.owner.inputs)

    def piece(self, rv: TensorVariable, flat: TensorVariable) -> TensorVariable:
        """Give ``flat`` the shape and type of the unconstrained value of ``rv``."""
        shape, kind = self.shapes[rv], self._values[rv].type
        value = flat[0] if not shape else flat if len(shape) == 1 else flat.reshape(shape)
        return kind.filter_variable(value.astype(kind.dtype))

    @cached_property
    def _unconstrain(self) -> Callable[..., list[np.ndarray]]:
        inputs = {rv: rv.type() for rv in self.rvs}
        outputs = replace_rvs_by_values(
            [self.forward(rv) for rv in self.rvs], rvs_to_values=inputs | self._observed
        )
        return _batched(list(inputs.values()), outputs)

    def _onto_vector(self, graphs: Sequence[TensorVariable]) -> list[TensorVariable]:
        pieces = {self._values[rv]: self.piece(rv, self.vector[self.slices[rv]]) for rv in self.rvs}
        used = set(ancestors(graphs))
        pieces = {value: piece for value, piece in pieces.items() if value in used}
        return graph_replace(list(graphs), pieces) if pieces else list(graphs)


def _batched(
    inputs: Sequence[TensorVariable], outputs: Sequence[TensorVariable]
) -> Callable[..., list[np.ndarray]]:
    """Evaluate ``outputs`` along a new leading axis of every input."""
    stacked = [pt.tensor(dtype=x.dtype, shape=(None, *x.type.shape)) for x in inputs]
    function = quick_function(
        stacked, vectorize_graph(list(outputs), dict(zip(inputs, stacked, strict=True)))
    )

    def call(*arguments: np.ndarray) -> list[np.ndarray]:
        return [
            np.array(np.broadcast_to(y, (len(arguments[0]), *y.shape[y.ndim - x.ndim :])))
            for x, y in zip(outputs, map(np.asarray, function(*arguments)), strict=True)
        ]

    return call
