"""Fitting a model again without some of its rows, once for each kind of posterior."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import pymc as pm
from pytensor.graph.basic import Constant
from scipy import stats

from pymc_postbayes._data import Array
from pymc_postbayes._describe import revive
from pymc_postbayes.comparison.omission import LogWeights, Units, by_loss, by_shift
from pymc_postbayes.generalized.fitted import Fitted, vectors
from pymc_postbayes.generalized.importance import (
    LogDensity,
    Proposal,
    Weighted,
    adapt,
    normal_points,
)
from pymc_postbayes.generalized.rewrite import reweighted
from pymc_postbayes.generalized.target import Target
from pymc_postbayes.generalized.variational import fit_variational
from pymc_postbayes.martingale.driver import sample_martingale
from pymc_postbayes.predictives.bootstrap import BayesianBootstrap

_MAX_CHAIN_DRAWS = 2000
_MAX_IMPUTED_DRAWS = 500


@dataclass(frozen=True)
class Refit:
    """Draws of a new fit and, if their weights integrate it, its unnormalised log-density."""

    sample: Weighted
    log_density: LogDensity | None = None

    @classmethod
    def of(cls, thetas: Array) -> "Refit":
        return cls(Weighted(thetas, np.zeros(len(thetas))))


class Method(Protocol):
    """How one kind of posterior responds when data are left out."""

    @property
    def quick(self) -> bool:
        """Whether dozens of refits are affordable."""

    @property
    def has_density(self) -> bool:
        """Whether its refits come with their density."""

    def reweighting(self, thetas: Array, units: Units) -> tuple[LogWeights, np.ndarray] | None:
        """The draws' log-weights by unit, and the units for which they are known to fail."""

    def refit(self, weights: Sequence[Array], count: int, rng: np.random.Generator) -> Refit:
        """About ``count`` draws under these frequencies, one array for each term."""


@dataclass(frozen=True, eq=False)
class MarkovChain:
    """A Bayes or generalised posterior. Its rate and bandwidth stay as they were tuned."""

    fitted: Fitted

    @cached_property
    def exact(self) -> bool:
        """Whether the target is what the chains drew from; an averaged posterior's is not."""
        settings = (term.settings for term in self.fitted.target.terms)
        return not any(x and x.target == "averaged" for x in settings)

    @cached_property
    def quick(self) -> bool:
        """Whether importance sampling can stand in for chains: it must recover the fit itself."""
        fitted, rng = self.fitted, np.random.default_rng(0)
        if not self.exact or fitted.target.parameters.discrete:
            return False
        return self._proposal is not None and bool(
            adapt(fitted.target.log_density, self._proposal, 1, rng)
        )

    @property
    def has_density(self) -> bool:
        return self.quick

    @cached_property
    def _proposal(self) -> Proposal | None:
        try:
            return Proposal.matching(self.fitted.thetas)
        except np.linalg.LinAlgError:
            return None

    def reweighting(self, thetas: Array, units: Units) -> tuple[LogWeights, np.ndarray] | None:
        if not self.exact:
            return None
        target = self.fitted.target
        if any(term.shift and not isinstance(term.penalty, Constant) for term in target.terms):
            # A quadratic around the minimiser would move with it, which the rows' losses miss.
            plain = Target(target.parameters, [term.rebuilt(shift={}) for term in target.terms])
            plain = plain.changed(rates=target.rates)
            if found := by_shift(replace(self.fitted, target=plain), thetas, units, prior=True):
                return found
        return by_loss(target, thetas, units), np.zeros(units.count, bool)

    def refit(self, weights: Sequence[Array], count: int, rng: np.random.Generator) -> Refit:
        target = self.fitted.target.changed(weights=weights)
        if self.quick and (sample := adapt(target.log_density, self._proposal, count, rng)):  # type: ignore[arg-type]
            return Refit(sample, target.log_density)
        model = reweighted(self.fitted.model, _by_name(self.fitted.target, weights))
        return Refit.of(run_chains(model, target, count, rng))


@dataclass(frozen=True, eq=False)
class Variational:
    """A variational posterior, refitted from where it stands."""

    fitted: Fitted
    divergence: str
    quick = has_density = prior = True

    def reweighting(self, thetas: Array, units: Units) -> tuple[LogWeights, np.ndarray] | None:
        return by_shift(self.fitted, thetas, units, prior=self.prior)

    def refit(self, weights: Sequence[Array], count: int, rng: np.random.Generator) -> Refit:
        assert self.fitted.gaussian is not None
        target = self.fitted.target.changed(weights=weights)
        q = fit_variational(target, revive(self.divergence), self.fitted.gaussian, rng).gaussian
        thetas = q.place(normal_points(2 ** round(np.log2(count)), len(q.mean), rng))
        shape = Proposal(q.mean, q.root if q.full else np.diag(q.root))
        return Refit(
            Weighted(thetas, np.zeros(len(thetas))),
            lambda points: stats.norm.logpdf(shape.whiten(points)).sum(axis=1) - q.log_volume,
        )


@dataclass(frozen=True, eq=False)
class Martingale:
    """A martingale posterior of a model's parameters; ``options`` repeat its call."""

    fitted: Fitted
    options: dict[str, Any]
    prior: bool
    quick: bool
    has_density = False

    def reweighting(self, thetas: Array, units: Units) -> tuple[LogWeights, np.ndarray] | None:
        if self.options.get("importance") is not None:  # the minimiser is not the target's
            return None
        return by_shift(self.fitted, thetas, units, prior=self.prior)

    def refit(self, weights: Sequence[Array], count: int, rng: np.random.Generator) -> Refit:
        target = self.fitted.target
        options: dict[str, Any] = self.options | {"weights": _by_name(target, weights)}
        cheap = isinstance(options["predictive"], BayesianBootstrap)
        with quiet():
            result = sample_martingale(
                count if cheap else min(count, _MAX_IMPUTED_DRAWS),
                chains=1,
                model=self.fitted.model,
                cores=1,
                random_seed=rng,
                progressbar=False,
                var_names=[rv.name for rv in target.parameters.rvs],
                **options,
            )
        return Refit.of(vectors("the refit", result, target.parameters))


def run_chains(model: pm.Model, target: Target, count: int, rng: np.random.Generator) -> Array:
    """About ``count`` draws of ``model`` by ``pm.sample``, as vectors of ``target``."""
    with quiet():
        result = pm.sample(
            min(count, _MAX_CHAIN_DRAWS) // 2,
            tune=500,
            chains=2,
            cores=1,
            model=model,
            random_seed=int(rng.integers(2**30)),
            progressbar=False,
            compute_convergence_checks=False,
        )
    return vectors("the refit", result, target.parameters)


def _by_name(target: Target, weights: Sequence[Array]) -> dict[str, Array]:
    """The frequencies that differ from the model's own."""
    return {
        term.name: new
        for term, new in zip(target.terms, weights, strict=True)
        if not np.array_equal(new, term.data.weights)
    }


@contextmanager
def quiet() -> Iterator[None]:
    """Keep a refit from repeating what the fit has already said."""
    logger = logging.getLogger("pymc")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logger.setLevel(level)
