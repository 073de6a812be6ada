"""A posterior at other learning rates, from the draws at one."""

from collections.abc import Sequence

import numpy as np

from pymc_postbayes._data import Array
from pymc_postbayes.comparison.refits import MarkovChain, run_chains
from pymc_postbayes.generalized.fitted import Fitted
from pymc_postbayes.generalized.importance import (
    Proposal,
    Weighted,
    adapt,
    effective_share,
    smoothed_weights,
)
from pymc_postbayes.generalized.rewrite import reweighted

_DRAWS = 2048
_LEAST_SHARE = 0.3  # of the draws, that reweighting must keep


def tempered_terms(fitted: Fitted) -> np.ndarray:
    """Which terms' rates vary: those with a declared loss or, in an ordinary model, all."""
    declared = np.array([term.settings is not None for term in fitted.target.terms])
    return declared if declared.any() else ~declared


def across_rates(
    fitted: Fitted, factors: Sequence[float], rng: np.random.Generator
) -> list[tuple[Array, Array]]:
    """Points and their weights for the posterior with its rates times each of ``factors``.

    Working outwards from the fit, each rate reweights the nearest draws in hand. Where too few
    would be left it gets new ones: by importance sampling, or failing that from ``pm.sample``.
    """
    target, varying, chains = fitted.target, tempered_terms(fitted), MarkovChain(fitted)
    thetas = fitted.thinned(2 * _DRAWS)

    def anchor(sample: Weighted) -> tuple[Weighted, Array]:
        return sample, target.totals(sample.points) @ (target.rates * varying)

    anchors = {1.0: anchor(Weighted(thetas, np.zeros(len(thetas))))}
    found = {}
    for factor in sorted(set(factors), key=lambda x: abs(np.log(x))):
        nearest = min(anchors, key=lambda x: abs(np.log(x / factor)))
        sample, losses = anchors[nearest]
        log_weights = sample.log_weights - (factor - nearest) * np.nan_to_num(losses, posinf=0)
        [weights], [reliable] = smoothed_weights(log_weights[None])
        if factor == nearest or (
            chains.exact and reliable and effective_share(weights) > _LEAST_SHARE
        ):
            found[factor] = sample.points, weights
            continue
        other = target.changed(rates=target.rates * np.where(varying, factor, 1.0))
        fresh = None
        if chains.quick:
            start = Proposal.matching(sample.points, sample.weights)
            start = Proposal(start.mean, start.root * np.sqrt(nearest / factor))
            fresh = adapt(other.log_density, start, _DRAWS, rng)
        if fresh is None:
            model = fitted.model
            if target.terms[varying.argmax()].settings is None:
                # Weights of one give the ordinary variables a rate.
                model = reweighted(model, {x.name: x.data.weights for x in target.terms})
            # The target's rates may differ from its model's.
            k = varying.argmax()
            whole = other.rates[k] / target.terms[k].rate
            draws = run_chains(reweighted(model, rate_factor=whole), target, _DRAWS, rng)
            fresh = Weighted(draws, np.zeros(len(draws)))
        anchors[factor] = anchor(fresh)
        found[factor] = fresh.points, fresh.weights
    return [found[factor] for factor in factors]
