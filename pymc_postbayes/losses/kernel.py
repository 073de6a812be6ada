"""What MMD and the energy distance share: a kernel's expectations, by the quickest route."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_postbayes._data import Array, Sample
from pymc_postbayes._numerics import embedding, line, radial
from pymc_postbayes._numerics.poisson import poisson_table
from pymc_postbayes._ops import kernel_op
from pymc_postbayes.losses.base import Loss
from pymc_postbayes.losses.bounds import require_honest_censoring
from pymc_postbayes.losses.family_scores import family_scorer, holds_poisson
from pymc_postbayes.losses.law import Atoms, Law
from pymc_postbayes.losses.normal_scores import (
    Scores,
    has_student_scores,
    normal_scores,
    student_scores,
)
from pymc_postbayes.losses.shifted import location_index, shifted_scores


class KernelLoss(Loss):
    """A loss built from E k(x, Y) and E k(Y, Y') for a radial kernel k."""

    @property
    @abstractmethod
    def _kind(self) -> int:
        """The kernel's number in `_numerics.radial`."""

    @abstractmethod
    def _width(self, data: Sample) -> Array:
        """What each column is divided by."""

    def tabulate(self, data: Sample, law: Law) -> tuple[np.ndarray, ...]:
        width, table = self._width(data), np.zeros(1)
        route = self._route(law)
        if route == "bernoulli":
            table = radial.evaluate(self._kind, np.arange(2.0) / width)
        elif route == "family" and holds_poisson(law):
            table = poisson_table(data.values, float(width))
        elif route == "line":
            index = np.argsort(data.values)
            table = line.summarize(self._kind, data.values[index] / width, data.weights[index])
        return data.values, data.weights, width, table

    def _route(self, law: Law) -> str:
        family = law.family
        if law.has_density and isinstance(family, pm.Normal | pm.MvNormal):
            return "normal"
        if law.columns:
            return "rows" if not law.identical else "space"
        if law.identical:
            return "line"
        if not law.has_density:
            return "rows"
        if isinstance(family, pm.Bernoulli):
            return "bernoulli"
        if self._kind == radial.GAUSSIAN and has_student_scores(law):
            return "student"
        if location_index(law) is not None:
            return "shifted"
        return "family" if self._kind == radial.GAUSSIAN else "rows"

    def scores(self, law: Law, *tables: TensorVariable) -> Scores:
        """The kernel's expectations, given the arrays of `tabulate`."""
        require_honest_censoring(law)
        values, weights, width, table = tables
        route = self._route(law)
        if route == "normal":
            return normal_scores(self._kind, law, values, weights, width)
        if route == "student":
            return student_scores(law, values, weights, width)
        if route == "shifted":
            return shifted_scores(self._kind, law, values, weights, width)
        if route == "bernoulli":
            p, same, gap = law.params[0], table[0], table[0] - table[1]
            cross = same - gap * (p + values * (1 - 2 * p))
            return Scores.of_rows(cross, same - 2 * gap * p * (1 - p), weights)
        if route == "family" and (scorer := family_scorer(law, law.dist, width, table)):
            cross, own = scorer(values)
            return Scores.of_rows(cross, own, weights)
        return self._atom_scores(law, *tables)

    def _atom_scores(self, law: Law, *tables: TensorVariable) -> Scores:
        values, weights, width, table = tables
        atoms = self._atoms(law)
        points, nodes, masses, kind = values / width, atoms.nodes / width, atoms.masses, self._kind
        if not law.identical:
            kernel = embedding.space_row_scores if law.columns else embedding.line_row_scores
            cross, own = kernel_op(
                kernel, nodes, masses, points, kind, wrt=2, values=2, rowwise=True
            )
            return Scores.of_rows(cross, self._unbiased(own, atoms), weights)

        data = (points, weights) if law.columns else (table,)
        kernel = embedding.space_scores if law.columns else embedding.line_scores
        cross_sum, own = kernel_op(kernel, nodes, masses, *data, kind, wrt=2, values=2)
        kernel = embedding.space_cross if law.columns else embedding.line_cross
        cross = kernel_op(kernel, points, nodes, masses, kind, rowwise=True)
        own = self._unbiased(own, atoms)
        return Scores(cross, own, cross_sum, own * weights.sum(), smooth=False)

    def _atoms(self, law: Law) -> Atoms:
        if law.has_density and isinstance(law.family, pm.Categorical) and not law.columns:
            p = law.params[0]
            return Atoms(pt.broadcast_to(pt.arange(p.shape[-1], dtype="float64"), p.shape), p)
        atoms = law.atoms(local=self._kind == radial.GAUSSIAN)
        return replace(atoms, masses=atoms.masses.astype("float64"))

    def _unbiased(self, own: TensorVariable, atoms: Atoms) -> TensorVariable:
        """Leave out the pairs of an independent draw with itself."""
        if not atoms.independent:
            return own
        diagonal = (atoms.masses**2).sum(axis=-1)
        return (own - float(self._kind != radial.DISTANCE) * diagonal) / (1 - diagonal)

    def _means(self, observed: Array, simulated: Array, width: Any) -> tuple[float, float, float]:
        """The kernel's means over data with data, data with simulations, and simulations."""
        first, second = observed / width, simulated / width
        if first.ndim > 1:
            pairs = (first, None), (first, second), (second, None)
            data, cross, own = (radial.dense_mean(self._kind, *pair) for pair in pairs)
            return data, cross, own
        first.sort()
        second.sort()
        return embedding.line_means(first, second, self._kind)
