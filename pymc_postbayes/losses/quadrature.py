"""Laws with a density, and quadrature nodes that follow their parameters."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.censored import CensoredRV
from pymc.distributions.custom import CustomDistRV
from pymc.distributions.distribution import SymbolicRandomVariable, support_point
from pymc.distributions.mixture import _BaseMixtureRV
from pymc.distributions.shape_utils import change_dist_size
from pymc.distributions.transforms import _default_transform
from pymc.distributions.truncated import TruncatedRV
from pymc.logprob.transforms import CircularTransform
from pytensor.gradient import NullTypeGradError, disconnected_grad
from pytensor.graph.traversal import ancestors, explicit_graph_inputs
from pytensor.scalar.loop import ScalarLoop
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.op import RandomVariable

from pymc_postbayes.losses.bounds import unbounded
from pymc_postbayes.losses.law import Atoms, Law

ROOT_TWO_PI = np.sqrt(2 * np.pi)


class DensityLaw(Law):
    """A law with a log-density: its atoms are quadrature nodes, or the support of a count."""

    has_density = True
    route = "quadrature"

    @cached_property
    def identical(self) -> bool:  # type: ignore[override]
        return self._whole or shares_parameters(self.dist, 1 if self.columns else len(self.shape))

    @property
    def _whole(self) -> bool:
        """Whether the data are one value, such as a time series."""
        return len(self.shape) == self.family.ndim_supp

    @cached_property
    def _compact(self) -> TensorVariable:
        """The distribution, with axes of length one for the rows if they all share it."""
        if self._whole or not self.identical:
            return self.dist
        axes = 1 if self.columns else len(self.shape)
        batch = self.shape[: len(self.shape) - self.family.ndim_supp]
        return change_dist_size(self.dist, (1,) * axes + batch[axes:])

    def logp(self, x: TensorVariable) -> TensorVariable:
        return self._at(lambda value: pm.logp(self._compact, value), x)

    def cdf(self, x: TensorVariable) -> TensorVariable | None:
        try:
            result = self._at(lambda value: pt.exp(pm.logcdf(self._compact, value)), x)
            inputs = [v for v in explicit_graph_inputs(result) if _is_float(v)]
            gradients = pt.grad(result.sum(), inputs, disconnected_inputs="ignore")
        except (NotImplementedError, NullTypeGradError):
            return None
        # Derivatives of the incomplete gamma and beta functions are series, slower than atoms.
        ops = (getattr(v.owner.op, "scalar_op", None) for v in ancestors(gradients) if v.owner)
        return None if any(isinstance(op, ScalarLoop) for op in ops) else result

    def centre(self) -> TensorVariable:
        if isinstance(self.family, pm.Normal | pm.Poisson | pm.Bernoulli | pm.MvNormal):
            return self.params[0]
        return super().centre()

    def _at(
        self, function: Callable[[TensorVariable], TensorVariable], x: TensorVariable
    ) -> TensorVariable:
        """Apply an elementwise function of the distribution's values to rows or their nodes."""
        x = pt.as_tensor_variable(x)
        x = x.astype(self.dist.dtype) if self.discrete else x
        if self._whole:
            return function(x[0])[None]
        event = self.shape[1:] if self.columns else ()
        axes, rank = len(self.shape) - len(event), x.ndim - len(event)
        if self.identical:
            result = self._per_row(function(pt.expand_dims(x, tuple(range(rank, rank + axes)))))
            return result[(..., *(0,) * axes)]
        if rank == axes == 1:
            return self._per_row(function(x))
        leading = x[None] if rank == 1 else x.swapaxes(0, 1)
        result = self._per_row(function(leading.reshape((-1, *self.shape))))
        result = result.reshape((-1, len(self.data.values)))
        return result[0] if rank == 1 else result.T

    def _per_row(self, logp: TensorVariable) -> TensorVariable:
        return logp.sum(axis=-1) if self.columns and not self.family.ndim_supp else logp

    def _atoms(self, local: bool) -> Atoms:
        if self.columns:
            raise ValueError(
                "this loss has no closed form for its vector-valued rows. Use LogLoss, or write "
                "the distribution as a simulator with pm.CustomDist(dist=...)."
            )
        atoms = self._discretize(self._compact, local)
        nodes, masses = atoms.nodes.astype("float64"), atoms.masses
        if self.identical:
            nodes, masses = nodes.ravel(), masses.ravel()
        else:
            nodes, masses = (
                pt.broadcast_to(x, (masses.shape[0], *self.shape)).reshape((masses.shape[0], -1)).T
                for x in (nodes, masses)
            )
        return Atoms(nodes, masses, atoms.ordered, atoms.even)

    def _discretize(self, dist: TensorVariable, local: bool) -> Atoms:
        """Atoms along a new first axis of ``dist``."""
        op = dist.owner.op
        if isinstance(op, _BaseMixtureRV):
            return self._mixture(dist, local)
        if isinstance(op, CensoredRV):
            base, lower, upper = dist.owner.inputs
            atoms = self._discretize(base, False)
            return Atoms(pt.clip(atoms.nodes, lower, upper), atoms.masses, atoms.ordered)
        if isinstance(op, TruncatedRV) and not _is_float(dist):
            return self._truncated_counts(dist)
        if isinstance(op, pm.DiracDelta):
            nodes = support_point(dist)[None]
            return Atoms(nodes, pt.ones_like(nodes, dtype="float64"))
        if _is_float(dist):
            return self._continuous(dist, local)
        return self._counts(dist)

    def _mixture(self, dist: TensorVariable, local: bool) -> Atoms:
        _, weights, *components = dist.owner.inputs
        parts = [self._discretize(component, local) for component in components]
        if len(parts) == 1:  # the components lie along the last axis
            pairs = pt.broadcast_arrays(parts[0].nodes, parts[0].masses * weights)
            nodes, masses = (
                pt.moveaxis(x, -1, 0).reshape((-1, *tuple(x.shape)[1:-1])) for x in pairs
            )
        else:
            columns = [
                pt.broadcast_arrays(part.nodes, part.masses * weights[..., k], support_point(dist))
                for k, part in enumerate(parts)
            ]
            nodes, masses = (pt.concatenate([c[i] for c in columns]) for i in (0, 1))
        return Atoms(nodes, masses)

    def _truncated_counts(self, dist: TensorVariable) -> Atoms:
        """Normalised by their own sum, since the gradients of PyMC's constant are slow series."""
        *inputs, lower, upper = dist.owner.inputs
        base = dist.owner.op.base_rv_op.make_node(*inputs).default_output()
        nodes = self._counts(base, lower, upper).nodes
        logs = pt.switch(nodes <= upper, pm.logp(base, nodes.astype(base.dtype)), -np.inf)
        return Atoms(nodes, pt.special.softmax(logs, axis=0), ordered=True, even=True)

    def _counts(self, dist: TensorVariable, first: Any = -np.inf, last: Any = np.inf) -> Atoms:
        """A window of the support, thinned where the law is far wider than the window."""
        op, step = dist.owner.op, pt.constant(1.0, dtype="float64")
        if isinstance(op, pm.Bernoulli | pm.Categorical):
            levels = 2 if isinstance(op, pm.Bernoulli) else op.dist_params(dist.owner)[0].shape[-1]
            nodes = pt.shape_padright(pt.arange(levels), dist.ndim)
        else:
            if isinstance(op, CustomDistRV):
                centre, reach = self._data_centre(), self._reach * self._data_spread()
            else:
                centre = support_point(dist)
                reach = self._reach / (ROOT_TWO_PI * pt.exp(pm.logp(dist, centre)))
                reach = pt.minimum(reach, self._reach * 3.0 * (pt.abs(centre) + 1))
            centre = pt.clip(centre.astype("float64"), first, last)
            lower = pt.maximum(pt.floor(centre - reach), first)
            if self.data.values.min() >= 0:
                lower = pt.maximum(lower, 0)
            span = pt.minimum(centre + reach, last) - lower
            step = disconnected_grad(pt.maximum(1, pt.ceil(span / self.nodes)))
            start = disconnected_grad(lower) + step // 2
            nodes = start + step * pt.shape_padright(np.arange(self.nodes), dist.ndim)
        masses = step * pt.exp(pm.logp(dist, nodes.astype(dist.dtype)))
        return Atoms(nodes, masses, ordered=True, even=True)

    def _continuous(self, dist: TensorVariable, local: bool) -> Atoms:
        """The trapezoid rule in the unconstrained space, around the law's own centre."""
        transform, inputs = _default_transform(dist.owner.op, dist), dist.owner.inputs
        if isinstance(transform, CircularTransform):
            angles = np.pi * ((2 * np.arange(self.nodes) + 1) / self.nodes - 1)
            nodes = pt.shape_padright(angles, dist.ndim)
            masses = pt.exp(pm.logp(dist, nodes)) * 2 * np.pi / self.nodes
            return Atoms(nodes, masses, ordered=True, even=True)

        def place(u: TensorVariable) -> tuple[TensorVariable, TensorVariable]:
            if transform is None:
                return u, pt.exp(pm.logp(dist, u))
            x = transform.backward(u, *inputs)
            return x, pt.exp(pm.logp(dist, x) + transform.log_jac_det(u, *inputs))

        anchored = isinstance(dist.owner.op, CustomDistRV)  # its support point says nothing
        if anchored:
            centre, scale = self._data_centre(), self._data_spread()
        else:
            centre = _inner_point(dist)
            centre = centre if transform is None else transform.forward(centre, *inputs)
            # The height of a density gives its width, whatever the family.
            scale = 1 / (ROOT_TWO_PI * place(centre)[1])
            if local:  # a smooth integral does not depend on where its nodes lie
                centre, scale = disconnected_grad(centre), disconnected_grad(scale)
        even = local and transform is None and not anchored
        grid = np.linspace(-1, 1, self.nodes)
        if even:
            offsets, widths = self._reach * grid, np.full_like(grid, self._reach)
        else:
            bend = self._reach / (3.5 if local or transform is not None else 2)
            offsets, widths = 2 * np.sinh(bend * grid), 2 * bend * np.cosh(bend * grid)
        u = centre + scale * pt.shape_padright(offsets, dist.ndim)
        nodes, density = place(u)
        # Where the density is zero its gradient is often NaN, so it is taken at the centre.
        possible = disconnected_grad(density) > 0
        density = possible * place(pt.switch(possible, u, centre))[1]
        masses = density * scale * pt.shape_padright(widths * (grid[1] - grid[0]), dist.ndim)
        if not local and not anchored:
            masses = masses / masses.sum(axis=0)
        # With an upper bound alone, the transform runs backwards.
        return Atoms(nodes, masses, ordered=transform is None or transform.name == "log", even=even)

    @property
    def _reach(self) -> float:
        """Half the window in sds. It grows with the nodes, so that doubling tests the tails too."""
        return float(np.log2(self.nodes)) + 2

    def _data_centre(self) -> np.float64:
        return np.float64(self.data.quantile(0.5))

    def _data_spread(self) -> np.float64:
        return np.float64(self.data.spread() or 1.0)


def _inner_point(dist: TensorVariable) -> TensorVariable:
    """A point amid a law's mass. PyMC's own may lie on a bound, or far from a narrow peak."""
    base, bounds = unbounded(dist)
    if not bounds:
        return support_point(dist)
    lower, upper = bounds
    peak = pt.clip(support_point(base), lower, upper)
    margin = pt.minimum(0.6 / (ROOT_TWO_PI * pt.exp(pm.logp(dist, peak))), (upper - lower) / 2)
    return pt.clip(peak, lower + margin, upper - margin)


def shares_parameters(dist: TensorVariable, axes: int) -> bool:
    """Whether no parameter of ``dist`` varies along its first ``axes`` axes."""
    op, inputs = dist.owner.op, dist.owner.inputs
    if isinstance(op, TruncatedRV):
        params, cores = (
            [op.base_rv_op.make_node(*inputs[:-2]).default_output(), *inputs[-2:]],
            [0] * 3,
        )
    elif op.ndims_params is None:
        return False
    else:
        params, cores = op.dist_params(dist.owner), op.ndims_params
    batch = dist.ndim - op.ndim_supp
    return all(
        shares_parameters(param, axes)
        if param.owner and isinstance(param.owner.op, RandomVariable | SymbolicRandomVariable)
        else all(((True,) * (batch + core - param.ndim) + param.type.broadcastable)[:axes])
        for param, core in zip(params, cores, strict=True)
    )


def _is_float(x: TensorVariable) -> bool:
    return getattr(x.type, "dtype", "").startswith("float")
