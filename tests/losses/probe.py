"""A loss of a PyMC distribution as a plain function of one parameter vector."""

from functools import cached_property

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pymc_postbayes._data import Sample
from pymc_postbayes._model import quick_function
from pymc_postbayes.losses.law import Atoms, Law
from pymc_postbayes.losses.quadrature import DensityLaw

THETA = pt.dvector("theta")


class Points(Law):
    """A law that is nothing but the given equally weighted nodes, as a simulator's is."""

    route = "simulation"

    def __init__(self, dist, data, nodes, independent):
        super().__init__(dist, data, data.values.shape)
        self.identical = nodes.ndim == data.values.ndim
        masses = pt.ones_like(nodes[..., 0] if self.columns else nodes)
        self.given = Atoms(nodes, masses / masses.shape[-1], independent=independent)

    def _atoms(self, local):
        return self.given


class Probe:
    """``dist`` is a ``.dist`` over THETA of the data's shape; ``points`` replace its density."""

    def __init__(
        self, loss, dist, values, weights=None, *, nodes=None, points=None, independent=False
    ):
        self.data = Sample.of("y", values, weights)
        if points is None:
            self.law = DensityLaw(dist, self.data, self.data.values.shape, nodes)
        else:
            self.law = Points(dist, self.data, points, independent)
        self.law.inputs = {THETA: pm.Normal.dist(1.0, shape=2)}
        self.loss = loss.tuned(self.data, self.law)
        self.tables = self.loss.tabulate(self.data, self.law)
        self.inputs = [pt.tensor(dtype=x.dtype, shape=(None,) * x.ndim) for x in self.tables]
        self.graph = self.loss.graph(self.law, *self.inputs)
        self.function = quick_function([THETA, *self.inputs], self.graph.total)

    @cached_property
    def _gradient(self):
        return quick_function([THETA, *self.inputs], pt.grad(self.graph.total, THETA))

    def _tables(self, weights):
        if weights is None:
            return self.tables
        return self.loss.tabulate(Sample(self.data.values, weights), self.law)

    def total(self, theta, weights=None):
        return float(self.function(theta, *self._tables(weights)))

    def total_of(self, sample, theta):
        return float(self.function(theta, *self.loss.tabulate(sample, self.law)))

    def gradient(self, theta):
        return self._gradient(theta, *self.tables)

    def rows(self, theta, weights=None):
        return quick_function([THETA, *self.inputs], self.graph.rows)(theta, *self._tables(weights))


def differences(function, point, step=1e-5):
    """The gradient of ``function`` by central differences."""
    point = np.asarray(point, dtype=float)
    moves = step * np.eye(len(point))
    return np.array([function(point + h) - function(point - h) for h in moves]) / (2 * step)
