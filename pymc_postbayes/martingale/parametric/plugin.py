"""The plug-in predictive."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from pymc_postbayes._optimize import DENSE_LIMIT
from pymc_postbayes.martingale.parametric.family import Family, Imputer
from pymc_postbayes.martingale.parametric.fitted import PointFit, fit_request
from pymc_postbayes.martingale.parametric.recursion import Blocks, Expansion, choose_route
from pymc_postbayes.predictives.base import Request, Resampler, Stage

_FEW_VALUES = 200  # below this, a finite population is imputed and read


@dataclass(frozen=True)
class PlugIn:
    r"""The model at a running estimate of its parameters, which each new value moves.

    .. math:: Y_{i} \sim p_{\theta_{i-1}}, \qquad
        \theta_i = \theta_{i-1} + I(\theta_{i-1})^{-1} \nabla \log p_{\theta_{i-1}}(Y_i) / i,

    where :math:`I` is the Fisher information of one observation and :math:`\theta` holds the
    variables as the model declares them. It starts at the minimiser of the loss, and uses no
    prior. The posterior's width is right if the model is.

    References
    ----------
    Holmes and Walker (2023), "Statistical inference with exchangeability and martingales"; Fong
    and Yiu (2024), "Asymptotics for parametric martingale posteriors".

    Examples
    --------
    >>> result = pb.sample_martingale(model=model, predictive=pb.PlugIn())
    """

    needs_model: ClassVar[bool] = True

    def fit(
        self, observed: Any, covariates: Any = None, weights: Any = None, *, model: Any = None
    ) -> PointFit:
        """The enclosing ``model`` at its estimate. ``observed`` must be its data."""
        request = fit_request(self, observed, covariates, weights, model)
        return PointFit.of(self, request, np.inf)

    def resampler(self, request: Request) -> "Recursion":
        """The driver's route."""
        request.refuse_design(self)
        return Recursion(self, request)


def plug_in_route(predictive: object, subject: Any, steps: Sequence[float]) -> Expansion | Blocks:
    """The route to the parameters after ``steps``, or the reason that there is none."""
    name, families = type(predictive).__name__, Family.of_all(predictive, subject)
    refuse_prior(predictive, subject)
    if simulators := [x.term.name for x in families if not x.has_density]:
        raise ValueError(
            f"{name} needs a density, and {simulators} can only be simulated. Use Semiparametric "
            "or BayesianBootstrap."
        )
    if subject.parameters.size > DENSE_LIMIT:
        raise ValueError(
            f"{name} takes up to {DENSE_LIMIT} parameters, and the model has "
            f"{subject.parameters.size}. Use BayesianBootstrap."
        )
    return choose_route(families, subject.estimator.centre, steps)


def refuse_prior(predictive: object, subject: Any) -> None:
    if subject.attrs["prior"]:
        raise ValueError(
            f"{type(predictive).__name__} uses no prior, but here the priors take part: `prior` is "
            "True, or the data alone do not determine every variable, as in a hierarchy. Use "
            "BayesianBootstrap or PosteriorPredictive."
        )


class Recursion(Resampler):
    """The parameters by the recursion; where values are needed, those of the limit's model."""

    def __init__(self, predictive: object, request: Request) -> None:
        subject, self.steps = request.subject, request.steps
        imputes = request.populations or self.steps[-1] < _FEW_VALUES
        self.route = plug_in_route(predictive, subject, (np.inf,) if imputes else self.steps)
        self.imputer, self.cells = None, self.route.cells
        if imputes:
            centre = subject.estimator.centre
            self.imputer = Imputer(predictive, request, centre, limit=request.populations)
            self.cells = max(self.cells, self.imputer.cells)
        elif isinstance(self.route, Expansion):
            self.batch = None
        self.knows_thetas = not imputes or self.steps == (np.inf,)
        self.attrs = {"route": self.route.name}

    def stages(self, rng: np.random.Generator, draws: range) -> Iterator[Stage]:
        found = self.route.draw(rng, len(draws))
        if self.imputer is None:
            yield from (Stage(None, thetas, good) for thetas, good in found)
            return
        [(thetas, good)] = found
        for step, population in zip(self.steps, self.imputer.populations(thetas, rng), strict=True):
            yield Stage(population, thetas if step == np.inf else None, good)
