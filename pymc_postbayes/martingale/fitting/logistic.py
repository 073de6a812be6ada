"""Logistic regressions, where a step of every draw is two matrix products in single precision."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.scalar as ps
from pytensor.compile.ops import ViewOp
from pytensor.graph.traversal import ancestors, toposort
from pytensor.scalar.math import Sigmoid
from pytensor.tensor import TensorVariable
from pytensor.tensor.elemwise import DimShuffle
from scipy import linalg, special

from pymc_postbayes._batched import Batched
from pymc_postbayes._data import Array
from pymc_postbayes._model import Parameters
from pymc_postbayes.generalized.term import Term
from pymc_postbayes.losses.log import LogLoss
from pymc_postbayes.martingale.fitting.descent import Fits, Well

_CELLS = 2**17  # in one block of draws by rows, which stays in a core's cache
_LINEAR = {
    *("Add", "Sub", "Neg", "Identity", "Cast", "DimShuffle", "Sum", "Reshape", "SpecifyShape"),
    *("Subtensor", "AdvancedSubtensor", "AdvancedSubtensor1", "Join", "MakeVector", "ViewOp"),
}


@dataclass(frozen=True, eq=False)
class Logistic:
    """The log loss of Bernoulli or binomial rows, with logits ``design @ (*z, 1)``.

    ``z`` is a step from the minimum along the well's basis, so single precision loses nothing.
    """

    well: Well
    design: np.ndarray
    shares: np.ndarray
    counts: Array

    @classmethod
    def of(cls, parameters: Parameters, term: Term, weights: Array) -> "Logistic | None":
        """The fit, if ``term`` is such a regression and its minimum is well defined."""
        if (found := _design(parameters, term)) is None:
            return None
        design, offset, trials = found
        shares, masses = term.data.values / np.maximum(trials, 1), weights * trials
        theta = np.zeros(parameters.size)
        for _ in range(12):  # Newton's method needs more than this only near separation
            chance = special.expit(offset + design @ theta)
            matrix = _gram(design, masses * chance * (1 - chance))
            scale = np.sqrt(np.diag(matrix))
            if not scale.all():
                return None
            heights, axes = linalg.eigh(matrix / scale / scale[:, None])
            if heights[0] < 1e-10:
                return None
            basis = axes / np.sqrt(heights) / scale[:, None]
            step = (masses * (shares - chance)) @ design @ basis
            if np.abs(step).max() < 1e-7:
                break
            theta += basis @ step
        else:
            return None
        whitened = np.empty((len(design), len(theta) + 1), np.float32)
        for block in _blocks(len(design), 2**14):
            whitened[block] = design[block] @ np.column_stack([basis, theta])
        whitened[:, -1] += offset
        spread = _gram(whitened[:, :-1], weights * (trials * (shares - chance)) ** 2)
        if np.linalg.eigvalsh(spread)[0] < 1e-6:  # as where a row has a coefficient to itself
            return None
        return cls(Well(theta, basis), whitened, shares.astype(np.float32), weights.sum() * trials)

    def fit(self, weights: Array) -> Fits:
        """The minimisers under each row of ``weights``, which sum to one."""
        size = len(self.well.theta)
        masses = np.multiply(weights, self.counts, dtype=np.float32, casting="same_kind")
        inner = Well(np.zeros(size), np.eye(size))
        fits = inner.resampled(
            lambda z, draws: (None, self._gradients(z, masses, draws)), len(weights)
        )
        return fits._replace(thetas=self.well.theta + fits.thetas @ self.well.basis.T)

    def _gradients(self, z: Array, masses: np.ndarray, draws: np.ndarray) -> Array:
        if len(draws) == len(masses) and not z.any():
            return (masses @ self._scores).astype(float)
        steps = -np.column_stack([z, np.ones(len(z))]).astype(np.float32)
        gradients, whole = np.zeros_like(z), len(draws) == len(masses)
        with np.errstate(over="ignore"):
            for rows in _blocks(len(self.design), max(256, _CELLS // len(z))):
                block = steps @ self.design[rows].T
                np.exp(block, out=block)
                block += 1
                np.reciprocal(block, out=block)
                block -= self.shares[rows]
                block *= masses[:, rows] if whole else masses[draws, rows]
                gradients += (block @ self.design[rows])[:, :-1]
        return gradients

    @cached_property
    def _scores(self) -> np.ndarray:
        residuals = special.expit(self.design[:, -1]) - self.shares
        return residuals[:, None] * self.design[:, :-1]


def _blocks(length: int, most: int) -> list[slice]:
    return [slice(first, first + most) for first in range(0, length, most)]


def _gram(design: np.ndarray, weights: Array) -> Array:
    blocks = _blocks(len(design), 2**14)
    return sum((design[b].T * weights[b]) @ design[b] for b in blocks)


def _design(parameters: Parameters, term: Term) -> tuple[Array, Array, Array] | None:
    """The logits' derivatives and their value at zero, and each row's number of trials."""
    law = term.law
    if not (law and isinstance(term.loss, LogLoss) and term.rate and term.ignored is None):
        return None
    if not isinstance(law.family, pm.Bernoulli | pm.Binomial):
        return None
    *counts, chance = parameters.express(
        term.on_model(list(law.family.dist_params(law.dist.owner)))
    )
    while chance.owner and _is_copy(chance.owner.op):
        chance = chance.owner.inputs[0]
    if not (chance.owner and isinstance(getattr(chance.owner.op, "scalar_op", None), Sigmoid)):
        return None
    logits, vector = chance.owner.inputs[0], parameters.vector
    if logits.ndim != term.observed.ndim or vector in ancestors(counts):
        return None
    if not _is_affine(logits, vector):
        return None
    function = Batched([vector], [logits, *counts], [parameters.start])
    offset, *trials = (
        np.broadcast_to(x[0], term.observed.shape).ravel()
        for x in function(np.zeros((1, parameters.size)))
    )
    design = np.empty((parameters.size, *term.observed.shape))
    for block in _blocks(len(design), 8):
        # Long steps, so that an offset cannot round away a covariate in small units.
        design[block] = function(2.0**60 * np.eye(len(design))[block])[0]
    design = design.reshape(len(design), -1)
    design -= offset
    design /= 2.0**60
    trials, values = trials[0] if trials else np.ones_like(offset), term.data.values
    return (design.T, offset, trials) if ((values >= 0) & (values <= trials)).all() else None


def _is_copy(op: Any) -> bool:
    if isinstance(op, DimShuffle):
        return list(op.new_order) == list(range(op.input_ndim))
    return isinstance(op, ViewOp) or isinstance(getattr(op, "scalar_op", None), ps.Identity)


def _is_affine(graph: TensorVariable, vector: TensorVariable) -> bool:
    varying = {vector}
    for node in toposort([graph]):
        marks = [x in varying for x in node.inputs]
        op = getattr(node.op, "core_op", node.op)
        name = type(getattr(op, "scalar_op", op)).__name__
        if not any(marks) or name in ("Shape", "Shape_i"):
            continue
        product = name in ("Mul", "Dot") and sum(marks) == 1
        if not (name in _LINEAR or product or (name == "TrueDiv" and not marks[1])):
            return False
        if node.outputs[0].dtype != "float64":
            return False
        varying.update(node.outputs)
    return True
