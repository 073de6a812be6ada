"""A short run that measures the noise of simulating, and picks how much to simulate."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pymc_postbayes._data import Array
from pymc_postbayes.generalized.simulation.target import Plan, Site, Target, fresh_seeds
from pymc_postbayes.generalized.simulation.walk import Walk

#: How far simulation may move the posterior, in its sds, and change its variance, as a share.
SHIFT, WIDENING = 0.05, 0.08
MOST_BLOCKS = 32
_PAIRS = 12
_REACH = 2.0  # of the design, in posterior sds


class TooNoisy(ValueError):
    """The exact loss's posterior would take more simulations than are made unasked."""


@dataclass(frozen=True)
class Noise:
    """What one source's simulations do to the log-density at some sites.

    Attributes
    ----------
    excess
        At each site, the log of the averaged density over the exact one, to second order: the
        estimate's bias plus half of its variance.
    variance
        The estimate's variance at each site.
    """

    excess: Array
    variance: Array

    @classmethod
    def measure(
        cls,
        sites: Sequence[Site],
        plans: Sequence[Plan],
        index: int,
        rng: np.random.Generator,
        pairs: int = _PAIRS,
    ) -> "Noise":
        """Vary the seeds of source ``index``. All sites share them, so that their noise cancels."""
        source, plan = sites[0].target.sources[index], plans[index]
        others = fresh_seeds(plans, rng)
        seeds = [fresh_seeds([plan, plan], rng) for _ in range(pairs)]
        logps = np.empty((len(sites), pairs, 3))
        for i, site in enumerate(sites):
            draws = site.simulate(plans, others)
            for j, pair in enumerate(seeds):
                one, two = (source.draw(site.params[index], plan.count, own) for own in pair)
                for k, own in enumerate((one, two, np.concatenate([one, two]))):
                    draws[index] = own
                    logps[i, j, k] = site.given(draws)
        single = logps[..., :2].reshape(len(sites), -1)
        # Pooling two sets halves a bias of order 1 / m.
        bias = 2 * (single.mean(axis=1) - logps[..., 2].mean(axis=1))
        variance = single.var(axis=1, ddof=1)
        return cls(bias + variance / 2, variance)


def run_pilot(target: Target, start: Array, root: Array) -> Walk:
    """Return a chain with a fitted proposal and, for each source, a plan.

    ``start`` and ``root`` are first guesses of the posterior's mean and Cholesky factor. Where the
    user gave no number, it grows until the posterior is the exact loss's.
    """
    rng = np.random.default_rng([0, *(source.seed for source in target.sources)])
    site = target.at(start)
    if not site.possible:
        raise ValueError("The starting point has no prior density. Pass other `initvals`.")
    sources = list(zip(target.sources, site.params, strict=True))
    for source, values in sources:
        source.simulator.examine(values)
    size = len(start)
    window = 60 * size + 60
    walk = Walk(
        start, [Plan(source.first_count(values)) for source, values in sources], start, root
    )

    def settle(windows: int, frozen: bool) -> None:
        walk.restart(target, rng)
        for _ in range(windows):
            walk.advance(target, rng, window, tune=True, frozen=frozen)
            walk.refit()

    for i, (source, values) in enumerate(sources):
        if not (source.count or source.even(values)):  # a chain cannot move through much noise
            variance = Noise.measure([site], walk.plans, i, rng).variance[0]
            count = min(walk.plans[i].count * np.clip(variance, 1, 8), source.limit)
            walk.plans[i] = Plan(source.rounded(values, count))
    settle(2, frozen=True)
    while True:
        sites = _design(target, walk, rng)
        plans = [_revise(sites, walk.plans, i, rng) for i in range(len(sources))]
        grown = any(new.count != old.count for new, old in zip(plans, walk.plans, strict=True))
        walk.plans = plans
        if not grown:
            break
        walk.fitted_moves = 0
        settle(1, frozen=True)
    settle(1, frozen=False)
    return walk


def _design(target: Target, walk: Walk, rng: np.random.Generator) -> list[Site]:
    """The posterior's centre, then a pair of sites on either side of it along each direction."""
    size = len(walk.position)
    directions = np.linalg.qr(rng.normal(size=(size, min(size, 6))))[0].T
    centre = walk.centre if target.at(walk.centre).possible else walk.position
    sites = [target.at(centre)]
    for direction in directions:
        pair = [target.at(centre + sign * _REACH * walk.root @ direction) for sign in (1, -1)]
        sites += [site if site.possible else sites[0] for site in pair]
    return sites


def _revise(
    sites: Sequence[Site], plans: Sequence[Plan], index: int, rng: np.random.Generator
) -> Plan:
    """A larger plan for source ``index`` if its own is too noisy, else that, cut in blocks."""
    source, plan = sites[0].target.sources[index], plans[index]
    values = sites[0].params[index]
    noise = Noise.measure(sites, plans, index, rng)
    variance = float(np.median(noise.variance))
    even = source.even(values) and source.simulator.habits(values).resizable
    # Blocks would undo the even spread; without them, each proposal meets all of the noise.
    most = 1 if even else min(MOST_BLOCKS, source.most_blocks(values, plan.count))
    plan = replace(plan, blocks=int(np.clip(math.ceil(0.6 * variance), 1, most)))
    if source.count:
        return plan

    centre, ahead, behind = noise.excess[0], noise.excess[1::2], noise.excess[2::2]
    shift = np.abs(ahead - behind).max() / (2 * _REACH)
    widening = np.abs(ahead + behind - 2 * centre).max() / _REACH**2
    ratio = max(len(plans) * max(shift / SHIFT, widening / WIDENING), variance / most)
    if ratio <= 1:
        return plan
    if plan.count >= source.limit:
        raise TooNoisy(
            f"{source.simulator.name!r} needs about {int(plan.count * ratio):,} simulations for "
            "each evaluation of its loss to give the exact loss's posterior, which is too many to "
            "take unasked. Pass `simulations` (pb.simulation_error then measures the cost of too "
            "few), or use a loss that the data fit better, such as pb.MMD(outliers=0.25)."
        )
    growth = np.clip(math.sqrt(ratio) if even else 1.2 * ratio, 1.5, 8)
    return Plan(source.rounded(values, min(plan.count * growth, source.limit)))
