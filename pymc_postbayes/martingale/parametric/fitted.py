"""What ``fit`` returns for the predictives that draw from a model."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from scipy.special import logsumexp

from pymc_postbayes._data import Array, as_values
from pymc_postbayes.generalized.importance import Proposal, adapt
from pymc_postbayes.generalized.target import OverDraws, Target
from pymc_postbayes.martingale.parametric.family import Family, only_family
from pymc_postbayes.martingale.request import find_model, make_request
from pymc_postbayes.martingale.subject import Subject
from pymc_postbayes.predictives.base import Population, Request
from pymc_postbayes.predictives.bootstrap import Empirical


def fit_request(
    predictive: Any, observed: Any, covariates: Any, weights: Any, model: Any
) -> Request:
    subject = Subject.of(find_model(predictive, model, observed), predictive, weights=weights)
    request = make_request(subject.data, covariates=covariates, subject=subject)
    if not (family := only_family(predictive, request)).identical:
        raise ValueError(
            f"{family.term.name!r} is a regression, whose covariates are part of the model. To "
            "predict, pass a result of sample_martingale to pm.sample_posterior_predictive."
        )
    return request


@dataclass(frozen=True, eq=False)
class ModelFit(ABC):
    """The model averaged over ``thetas``, and mixed with the data by ``concentration``."""

    family: Family
    thetas: Array
    concentration: float

    @property
    @abstractmethod
    def prequential(self) -> float:
        """The summed one-step-ahead log score."""

    def logpdf(self, y: Any, covariates: Any = None) -> Array:
        """The log density, without any point masses at the data; for counts, the log chance."""
        empirical = self._empirical.logpdf(y, covariates)
        values = as_values("y", y).reshape(1, 1, -1, *self.family.data.values.shape[1:])
        logs = self.family.logp(self.thetas[None], values)[0, :, 0]
        own = (logsumexp(logs, axis=0) - np.log(len(logs))).reshape(np.shape(empirical))
        return self._mixed(own, empirical, self.family.data.size)[()]

    def cdf(self, y: Any, covariates: Any = None) -> Array:
        """The chance of a value at or below ``y``."""
        empirical, family = self._empirical.cdf(y, covariates), self.family
        if family.law.columns:
            raise ValueError(f"The rows of {family.term.name!r} are vectors. Use `sample`.")
        values = pt.constant(as_values("y", y).ravel(), dtype="float64")
        values = pt.shape_padright(
            pt.floor(values) if family.law.discrete else values, family.law.dist.ndim
        )
        compact = change_dist_size(family.law.dist, (1,) * family.law.dist.ndim)
        graphs = family.on_vector([pt.exp(pm.logcdf(compact, values))])
        [own] = OverDraws(family.parameters.vector, graphs, cells=np.size(y))(self.thetas)
        share = self._share(family.data.size)
        return (share * own.mean(axis=0).reshape(np.shape(y)) + (1 - share) * empirical)[()]

    def sample(self, size: int = 1, covariates: Any = None, random_seed: Any = None) -> Array:
        """Independent draws, of shape (size[, columns])."""
        rng = np.random.default_rng(random_seed)
        values = self._empirical.sample(size, covariates, rng)
        fresh = rng.random(size) < self._share(self.family.data.size)
        owners = np.where(fresh, rng.integers(len(self.thetas), size=size), -1)
        for owner in np.unique(owners[fresh]):
            at = owners == owner
            values[at] = self.family.replicates(self.thetas[owner], rng, at.sum())[:, 0]
        return values

    @property
    def _empirical(self) -> Empirical:
        return Empirical(self.family.data)

    def _share(self, seen: Any) -> Any:
        """The chance that the model draws the next value."""
        c = self.concentration
        return 1.0 if c == np.inf else np.where(seen > 0, c / np.maximum(c + seen, 1e-300), 1.0)

    def _mixed(self, own: Array, empirical: Array, seen: Any) -> Array:
        share = self._share(seen)
        with np.errstate(divide="ignore"):
            urn = np.log1p(-share) + empirical if self.family.law.discrete else -np.inf
            return np.logaddexp(np.log(share) + own, urn)


@dataclass(frozen=True, eq=False)
class PointFit(ModelFit):
    """What ``PlugIn.fit`` and ``Semiparametric.fit`` return."""

    estimator: Any

    @classmethod
    def of(cls, predictive: object, request: Request, concentration: float) -> "PointFit":
        estimator = request.subject.estimator
        family = only_family(predictive, request)
        return cls(family, estimator.centre[None], concentration, estimator)

    @cached_property
    def prequential(self) -> float:
        """The summed one-step-ahead log score, in the data's order.

        The estimate is renewed each time the rows grow by a tenth. The first rows, five for each
        parameter, are scored at the estimate from them all.
        """
        data = self.family.data
        rows = len(data.values)
        ends = np.unique(
            np.geomspace(
                min(5 * self.thetas.shape[1], rows), rows, 1 + int(10 * np.log(rows))
            ).round()
        )
        ends = ends.astype(int)
        seen = data.weights * (np.arange(rows) < np.append(ends[0], ends[:-1])[:, None])
        seen[seen.sum(axis=1) == 0] = data.weights
        population = Population(seen / seen.sum(axis=1, keepdims=True))
        thetas = self.estimator.read(population, np.random.default_rng(0))[0]
        own = self.family.observed_logp(thetas)[
            ends.searchsorted(np.arange(rows), "right"), np.arange(rows)
        ]
        before = np.cumsum(data.weights) - data.weights
        labels = np.unique(data.values, axis=0, return_inverse=True)[1].ravel()
        alike = pd.Series(data.weights).groupby(labels).cumsum().to_numpy() - data.weights
        with np.errstate(divide="ignore"):
            logs = self._mixed(own, np.log(alike / np.maximum(before, 1e-300)), before)
        return float(logs[data.weights > 0] @ data.weights[data.weights > 0])


@dataclass(frozen=True, eq=False)
class PosteriorFit(ModelFit):
    """What ``PosteriorPredictive.fit`` returns."""

    @cached_property
    def prequential(self) -> float:
        """The summed one-step-ahead log score, which is the log of the marginal likelihood."""
        target = Target(self.family.parameters, [self.family.term])
        rng = np.random.default_rng(0)
        found = adapt(target.log_density, Proposal.matching(self.thetas), 4096, rng)
        if found is None or target.parameters.discrete:
            raise ValueError(
                "Importance sampling cannot integrate this posterior. Use pm.sample_smc for its "
                "marginal likelihood."
            )
        return float(found.log_integral)
