"""The Bayes posterior predictive."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from pymc_postbayes._data import Array
from pymc_postbayes.martingale.chains import posterior_draws
from pymc_postbayes.martingale.parametric.family import Imputer, only_family
from pymc_postbayes.martingale.parametric.fitted import PosteriorFit, fit_request
from pymc_postbayes.martingale.subject import with_weights
from pymc_postbayes.predictives.base import Request, Resampler, Stage

_THINNING = 5


@dataclass(frozen=True)
class PosteriorPredictive:
    """The model's own posterior predictive, updated by Bayes's rule.

    By Doob's theorem the limit is the posterior, so that is drawn by ``pm.sample``, keeping every
    fifth draw. A finite population, or a path, is simulated at each of those draws, which gives
    the law of updating step by step. A draw is marked as not converged if it diverged, or if the
    chains disagree.

    References
    ----------
    Doob (1949), "Application of the theory of martingales".

    Examples
    --------
    >>> with model:
    ...     result = pb.sample_martingale(predictive=pb.PosteriorPredictive(), paths=True)
    """

    needs_model: ClassVar[bool] = True
    samples_model: ClassVar[bool] = True

    def fit(
        self, observed: Any, covariates: Any = None, weights: Any = None, *, model: Any = None
    ) -> PosteriorFit:
        """The posterior predictive of the enclosing ``model``. ``observed`` must be its data."""
        request = fit_request(self, observed, covariates, weights, model)
        family = only_family(self, request)
        return PosteriorFit(family, _sample(replace(request, draws=1000, seed=0))[0], np.inf)

    def resampler(self, request: Request) -> "Doob":
        """The driver's route."""
        request.refuse_design(self)
        return Doob(self, request)


class Doob(Resampler):
    """Posterior draws, made at once, and populations that are simulated at them."""

    def __init__(self, predictive: PosteriorPredictive, request: Request) -> None:
        self.steps, self.size, subject = request.steps, request.data.size, request.subject
        self.knows_thetas = self.steps == (np.inf,)
        self.imputer = None
        if request.populations or not self.knows_thetas:
            typical = subject.estimator.centre if subject.estimator else subject.parameters.start
            self.imputer = Imputer(predictive, request, typical, limit=request.populations)
            self.cells = self.imputer.cells
        else:
            self.batch = None
        self.thetas, self.converged = _sample(request)

    def stages(self, rng: np.random.Generator, draws: range) -> Iterator[Stage]:
        at = np.arange(draws.start, draws.stop)
        thetas, converged = self.thetas[at], self.converged[at]
        populations = self.imputer.populations(thetas, rng) if self.imputer else [None]
        for step, population in zip(self.steps, populations, strict=True):
            known = thetas if step == np.inf else None
            yield Stage(population, known, converged, size=self.size + step)


def _sample(request: Request) -> tuple[Array, np.ndarray]:
    """Nearly independent posterior draws, and whether each can be trusted."""
    subject = request.subject
    model = with_weights(subject.model, subject.weights)
    return posterior_draws(model, subject.parameters, request, _THINNING)
