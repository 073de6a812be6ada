"""Calibration at typical points, for parameters that the loss alone does not determine.

In a hierarchy the joint mode is degenerate, and with few, collinear or separated data the
minimiser has no usable covariance. The rate then equates the loss's curvature with the variance
of its scores, as they are equal for a likelihood, at draws from a short run of the posterior.
"""

from collections.abc import Sequence

import numpy as np
from pytensor.graph.traversal import ancestors
from pytensor.scalar import Mul
from pytensor.tensor import TensorVariable
from pytensor.tensor.math import Dot

from pymc_postbayes._data import Array, Sample
from pymc_postbayes._model import Parameters, parents, quick_function
from pymc_postbayes._optimize import Function, probe
from pymc_postbayes.generalized.objective import TermFunction
from pymc_postbayes.generalized.sandwich import MOST_STRETCH
from pymc_postbayes.generalized.settings import Adjustment, Calibration
from pymc_postbayes.generalized.simulation.caller import simulator_for

_LEAST_SHARE = 0.1  # of a group's posterior curvature, that its loss must supply


def hyperparameters(
    parameters: Parameters, functions: Sequence[TermFunction]
) -> list[TensorVariable]:
    """The variables that scale latent effects: through their prior, or by multiplying them."""
    model = parameters.model
    effects = [rv for f in functions for rv in f.rvs if len(parameters.indices([rv])) >= 3]
    found = set(ancestors(x for rv in effects for x in rv.owner.inputs))
    inputs = [x for f in functions for x in f.term.inputs]
    for x in ancestors(inputs, blockers=model.basic_RVs):
        op = x.owner.op if x.owner else None
        if isinstance(getattr(op, "core_op", op), Dot) or isinstance(
            getattr(op, "scalar_op", 0), Mul
        ):
            sides = [parents(model, [side]) for side in x.owner.inputs]
            for scales in sides:
                constrained = all(parameters.transforms[rv] is not None for rv in scales)
                others = (rv for side in sides for rv in side if rv not in scales)
                if constrained and any(rv in effects for rv in others):
                    found.update(scales)
    return [rv for rv in parameters.rvs if rv in found and rv not in parameters.discrete]


def wander(
    posterior: Function, theta: Array, blocks: Sequence[np.ndarray], draws: int, warm_up: int = 30
) -> tuple[Array, Array]:
    """Draws from a short Hamiltonian run, and the conditional sds."""
    rng = np.random.default_rng(0)
    scales = probe(posterior, theta, blocks)
    value, gradient = posterior(theta)
    if gradient is None:
        return theta + scales * rng.standard_normal((draws, len(theta))), scales
    step, kept = 0.7 / np.count_nonzero(scales) ** 0.25, []
    for iteration in range(warm_up + draws):
        if iteration in (warm_up // 2, warm_up):
            scales = probe(posterior, theta, blocks, scales)
        momentum = rng.standard_normal(len(theta))
        energy = value + momentum @ momentum / 2
        point, slope, stride = theta, gradient, step * rng.uniform(0.6, 1.2) * scales
        with np.errstate(all="ignore"):
            for _ in range(8):
                momentum = momentum - stride * slope / 2
                point = point + stride * momentum
                height, slope = posterior(point)
                if not np.isfinite(height):
                    break
                momentum = momentum - stride * slope / 2
            chance = np.nan_to_num(np.exp(min(energy - height - momentum @ momentum / 2, 0)))
        if rng.random() < chance:
            theta, value, gradient = point, height, slope
        step *= np.exp(0.6 * (chance - 0.75))
        kept.append(theta)
    return np.array(kept[warm_up:]), scales


def group_ratios(
    function: TermFunction, draws: Array, scales: Array
) -> dict[tuple[int, ...], float]:
    """Score variance over curvature for each group of positions, the largest group first.

    A group is the variables behind one parameter of the distribution, such as its mean. One that
    the loss hardly bends, such as a t's degrees of freedom, is left out if there are others.
    """
    parameters, term = function.parameters, function.term
    reads = [parents(parameters.model, [x]) for x in term.inputs]
    groups: dict[tuple[bool, ...], list[TensorVariable]] = {}
    for rv in function.rvs:
        groups.setdefault(tuple(rv in read for read in reads), []).append(rv)

    rng = np.random.default_rng(0)
    repeats = int(np.clip(8000 / term.data.size, 4, 200))
    points = draws[np.linspace(0, len(draws) - 1, repeats).astype(int)]
    sources = [[term.data] * repeats] if term.law is None or term.data.size >= 20 else []
    if term.law is not None and term.loss.normalized:  # type: ignore[union-attr]
        # Few or separated data can make the scores vanish by luck. The model's own do not.
        simulator, params = simulator_for(term.dist, term.observed.shape, term.name)
        values = quick_function([parameters.vector], parameters.express(list(params)))
        simulated = (simulator.dataset(values(theta), rng) for theta in points)
        shape = term.data.values.shape
        sources.append([Sample(x.reshape(shape) * 1.0, term.data.weights) for x in simulated])

    ratios, informed = {}, {}
    for rvs in sorted(groups.values(), key=lambda rvs: -len(parameters.indices(rvs))):
        indices = parameters.indices(rvs)
        steps = np.zeros_like(points)
        signs = rng.choice([-1.0, 1.0], (repeats, len(indices)))
        length = max(0.3, 0.7 / np.sqrt(len(indices)))
        steps[:, indices] = signs * scales[indices] * length
        found = [_ratio(function, points, steps, samples) for samples in sources]
        ratio, bend = max((x for x in found if 0 < x[0] < np.inf), default=(np.nan, 0.0))
        ratios[tuple(indices)] = ratio
        if bend / ratio > _LEAST_SHARE * length**2 * len(indices):
            informed[tuple(indices)] = ratio
    return informed or ratios


def _ratio(
    function: TermFunction, points: Array, steps: Array, samples: Sequence[Sample]
) -> tuple[float, float]:
    """The ratio, and the mean curvature across ``steps``."""
    variance = bend = size = 0.0
    for theta, step, sample in zip(points, steps, samples, strict=True):
        own = sample is function.term.data
        tables = None if own else function.term.tabulate(sample)
        scores = (function.rows(theta + step, tables) - function.rows(theta - step, tables)) / 2
        scores = np.where(sample.weights > 0, scores, 0)
        values = [function.value(theta + k * step, tables) for k in (-1, 0, 1)]
        if np.isfinite(values).all() and np.isfinite(scores).all():
            size += sample.weights @ scores**2
            # Under the model that made them, scores of a sum have mean zero as they are.
            if own or not function.term.additive:
                scores = scores - np.average(scores, weights=sample.weights)
            variance += sample.weights @ scores**2
            bend += values[0] - 2 * values[1] + values[2]
    return variance / bend if variance > 1e-10 * size and bend else np.nan, bend / len(points)


def stretched(ratios: dict[tuple[int, ...], float], theta: Array, reason: str) -> Calibration:
    """The largest group sets the rate, and each small one is stretched to suit its own ratio."""
    main, *others = ratios
    small = [group for group in others if len(group) <= 10 and np.isfinite(ratios[group])]
    if not small:
        return Calibration(1 / ratios[main], "magnitude", reason)
    indices = np.concatenate(small)
    stretch = [np.sqrt(ratios[main] / ratios[group]) for group in small for _ in group]
    centre, matrix = theta[indices], np.diag(np.minimum(stretch, MOST_STRETCH))
    adjustment = Adjustment(indices, centre, matrix, centre, np.zeros((0, len(indices))))
    return Calibration(1 / ratios[main], "magnitude by group", reason, adjustment)
