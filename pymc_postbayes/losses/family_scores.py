"""The Gaussian kernel's expectations in a regression, for the families that have a quick form.

Any other family takes quadrature nodes for each row, which is ten to thirty times as slow.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.censored import CensoredRV
from pymc.distributions.mixture import _BaseMixtureRV
from pymc.distributions.truncated import TruncatedRV
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable
from scipy.special import roots_legendre

from pymc_postbayes._numerics import window
from pymc_postbayes._numerics.fourier import fourier_scores
from pymc_postbayes._numerics.mixture import mixture_scores
from pymc_postbayes._numerics.poisson import poisson_scores
from pymc_postbayes._ops import kernel_op
from pymc_postbayes.losses.bounds import fixed_value, unbounded
from pymc_postbayes.losses.law import Law
from pymc_postbayes.losses.quadrature import DensityLaw

# From a value for each row to E k(value, Y) and E k(Y, Y').
Scorer = Callable[[TensorVariable], list[TensorVariable]]

# Each family's number in `_numerics.window`, and its parameters there.
_WINDOWED: dict[Any, Callable[..., tuple[int, Any, Any]]] = {
    pm.Normal: lambda mu, sigma: (window.NORMAL, mu, sigma),
    pm.Logistic: lambda mu, s: (window.LOGISTIC, mu, s),
    pm.LogNormal: lambda mu, sigma: (window.LOG_NORMAL, mu, sigma),
    pm.Weibull: lambda alpha, beta: (window.WEIBULL, pt.log(beta), 1 / alpha),
    pm.Gamma: lambda alpha, scale: (window.GAMMA, pt.log(alpha * scale), alpha),
    pm.Exponential: lambda scale: (window.GAMMA, pt.log(scale), pt.ones_like(scale)),
    pm.Beta: lambda alpha, beta: (window.BETA, pt.log(alpha / beta), alpha + beta),
}
# Each family's shape and scale in `_numerics.fourier`.
_FOURIER: dict[Any, Callable[..., tuple[Any, Any]]] = {
    pm.Gamma: lambda alpha, scale: (alpha, scale),
    pm.Exponential: lambda scale: (pt.ones_like(scale), scale),
    pm.NegativeBinomial: lambda n, p: (n, (1 - p) / p),
    pm.Binomial: lambda n, p: (-n, -p),
}
_by_row = partial(kernel_op, wrt=2, values=2, rowwise=True)


def holds_poisson(law: Law) -> bool:
    """Whether `family_scorer` may read the table of `_numerics.poisson`."""
    return any(x.owner and isinstance(x.owner.op, pm.Poisson) for x in ancestors([law.dist]))


def family_scorer(
    law: Law, dist: TensorVariable, width: TensorVariable, table: TensorVariable
) -> Scorer | None:
    """The scorer of ``dist``, which is the law's own distribution or a component of it."""
    op = dist.owner.op
    if isinstance(op, _BaseMixtureRV):
        return _normal_mixture(law, dist, width) or _inflated(law, dist, width, table)
    if isinstance(op, pm.Poisson):
        [mean] = _parameters(law, dist)
        return lambda x: kernel_op(
            poisson_scores, mean, x, table, width, wrt=1, values=2, rowwise=True
        )
    if convert := _look_up(_FOURIER, op):
        shape, scale = convert(*_parameters(law, dist))
        return _fourier(shape, scale, width, dist.dtype.startswith("int"))
    return _without_zero(law, dist, width) or _windowed(law, dist, width)


def _fourier(
    shape: TensorVariable, scale: TensorVariable, width: TensorVariable, discrete: bool
) -> Scorer:
    return lambda x: _by_row(fourier_scores, shape, scale, x, width, np.array(discrete))


def _without_zero(law: Law, dist: TensorVariable, width: TensorVariable) -> Scorer | None:
    """Counts truncated to one and above: the whole law, less its mass at zero."""
    base, bounds = unbounded(dist)
    counts = isinstance(base.owner.op, pm.Poisson | pm.NegativeBinomial)
    if not (counts and isinstance(dist.owner.op, TruncatedRV)):
        return None
    lower, upper = (fixed_value(law, x) for x in bounds)
    if not (np.all(lower == 1) and np.all(upper == np.inf)):
        return None
    parameters = _parameters(law, base)
    if isinstance(base.owner.op, pm.Poisson):  # its table is too coarse to divide by a small mean
        shape, scale = _rows(law, 1e12), 1e-12 * parameters[0]
    else:
        shape, scale = _FOURIER[pm.NegativeBinomial](*parameters)
    zero = pt.exp(-shape * pt.log1p(scale))
    # Below this floor rounding would decide; the law then loses mass, which no loss rewards.
    gain = 1 / pt.maximum(1 - zero, 1e-4)
    return _with_zero(_fourier(shape, scale, width, True), -gain * zero, gain, width)


def _windowed(law: Law, dist: TensorVariable, width: TensorVariable) -> Scorer | None:
    base, bounds = unbounded(dist)
    convert = _look_up(_WINDOWED, base.owner.op)
    if convert is None or any(fixed_value(law, x) is None for x in bounds):
        return None
    family, a, b = convert(*_parameters(law, base))
    lower, upper = (_rows(law, x) for x in bounds or (-np.inf, np.inf))
    nodes = 64
    if isinstance(law, DensityLaw):  # tuning then finds the number of nodes that is enough
        law.used_atoms, nodes = True, min(law.nodes, 256)
    censored = np.array(isinstance(dist.owner.op, CensoredRV))
    options = width, family, censored, np.array(roots_legendre(nodes))
    return lambda x: _by_row(window.window_scores, a, b, lower, upper, x, *options)


def _normal_mixture(law: Law, dist: TensorVariable, width: TensorVariable) -> Scorer | None:
    _, shares, *components = dist.owner.inputs
    if not all(isinstance(x.owner.op, pm.Normal) for x in components):
        return None
    parameters = [x.owner.op.dist_params(x.owner) for x in components]
    if len(components) == 1:  # they lie along its last axis
        means, sds = parameters[0]
    else:
        means, sds = (pt.stack([_rows(law, x[k]) for x in parameters], axis=-1) for k in (0, 1))
        means, sds = (x.reshape((*law.shape, len(components))) for x in (means, sds))
    shape = (*law.shape, shares.shape[-1])
    inputs = [
        pt.broadcast_to(x, shape).reshape((-1, shape[-1]))
        for x in (shares, means / width, sds / width)
    ]
    return lambda x: kernel_op(mixture_scores, *inputs, x / width, wrt=3, values=2, rowwise=True)


def _inflated(
    law: Law, dist: TensorVariable, width: TensorVariable, table: TensorVariable
) -> Scorer | None:
    """A point mass and one other law, as in zero-inflated and hurdle models."""
    _, shares, *components = dist.owner.inputs
    if len(components) != 2 or not isinstance(components[0].owner.op, pm.DiracDelta):
        return None
    [point] = components[0].owner.op.dist_params(components[0].owner)
    place = fixed_value(law, point)
    if place is None or place.any():
        return None
    zero, rest = (_rows(law, shares[..., k]) for k in (0, 1))
    return _with_zero(family_scorer(law, components[1], width, table), zero, rest, width)


def _with_zero(
    base: Scorer | None, zero: TensorVariable, rest: TensorVariable, width: TensorVariable
) -> Scorer | None:
    """The law with the mass ``zero`` at zero, plus ``rest`` times another."""
    if base is None:
        return None

    def scores(x: TensorVariable) -> list[TensorVariable]:
        at_zero, own = base(pt.zeros_like(x))
        return [
            zero * pt.exp(-0.5 * (x / width) ** 2) + rest * base(x)[0],
            zero * (zero + 2 * rest * at_zero) + rest**2 * own,
        ]

    return scores


def _look_up(families: dict[Any, Any], op: Any) -> Any:
    return next((entry for family, entry in families.items() if isinstance(op, family)), None)


def _parameters(law: Law, dist: TensorVariable) -> list[TensorVariable]:
    return [_rows(law, x) for x in dist.owner.op.dist_params(dist.owner)]


def _rows(law: Law, x: Any) -> TensorVariable:
    """A parameter with one entry for each row."""
    return pt.broadcast_to(pt.as_tensor(x).astype("float64"), law.shape).ravel()
