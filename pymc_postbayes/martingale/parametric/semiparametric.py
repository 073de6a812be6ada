"""The mixture of the plug-in model and the urn."""

from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from pymc_postbayes._data import Array
from pymc_postbayes.martingale.parametric.concentration import choose_concentration
from pymc_postbayes.martingale.parametric.family import (
    VALUES_AN_OBSERVATION,
    check_size,
    only_family,
)
from pymc_postbayes.martingale.parametric.fitted import PointFit, fit_request
from pymc_postbayes.martingale.parametric.plugin import Recursion, plug_in_route, refuse_prior
from pymc_postbayes.predictives.base import Population, Request, Resampler, Stage
from pymc_postbayes.predictives.bootstrap import Dirichlet, Urn

_NEGLIGIBLE = 1e-4  # a share of the population


@dataclass(frozen=True)
class Semiparametric:
    r"""The next value comes from the plug-in model with chance :math:`c / (c + i)`, else the urn.

    The model is at the minimiser of the loss on the values so far. It may be a simulator.

    Parameters
    ----------
    concentration : float, optional
        :math:`c`, as a number of observations: zero gives :class:`BayesianBootstrap`, and infinity
        :class:`PlugIn`. By default it is up to four times the data's size where the model fits
        them, and the smaller the worse it does. The result's attrs record it.

    Examples
    --------
    >>> result = pb.sample_martingale(model=model, predictive=pb.Semiparametric())
    """

    concentration: float | None = None
    needs_model: ClassVar[bool] = True

    def __post_init__(self) -> None:
        given = self.concentration
        if given is not None:
            if not isinstance(given, Real) or not float(given) >= 0:
                raise ValueError(f"`concentration` must be zero or more, or None; got {given!r}.")
            object.__setattr__(self, "concentration", float(given))

    def fit(
        self, observed: Any, covariates: Any = None, weights: Any = None, *, model: Any = None
    ) -> PointFit:
        """The mixture for the enclosing ``model``. ``observed`` must be its data."""
        request = fit_request(self, observed, covariates, weights, model)
        return PointFit.of(self, request, self._concentration(request))

    def resampler(self, request: Request) -> Resampler:
        """The driver's route; at either end of the concentration, that of the end itself."""
        request.refuse_design(self)
        c, n = self._concentration(request), request.data.size
        resampler: Resampler
        if c < _NEGLIGIBLE * n:
            resampler = Urn(request)
        elif n < _NEGLIGIBLE * c and only_family(self, request).has_density:
            resampler = Recursion(self, request)
        else:
            resampler = Mixture(self, request, min(c, n / _NEGLIGIBLE))
        resampler.attrs = {**resampler.attrs, "concentration": c}
        return resampler

    def _concentration(self, request: Request) -> float:
        if self.concentration is not None:
            return self.concentration
        refuse_prior(self, request.subject)
        return choose_concentration(only_family(self, request), request.subject.estimator.centre)


class Mixture(Resampler):
    """The limit, drawn directly, and finite populations as samples of it.

    The observed rows end with a share of about n / (n + c), in Dirichlet weights. The rest is a
    Dirichlet process around the model. The recursion would have moved the model's parameters
    while those values were drawn; here they move once, by as much as gives the minimiser the
    recursion's variance: the sandwich's and the model's, mixed in those shares.
    """

    def __init__(self, predictive: Semiparametric, request: Request, concentration: float) -> None:
        self.family = family = only_family(predictive, request)
        subject, n, c = request.subject, request.data.size, concentration
        refuse_prior(predictive, subject)
        self.steps, self.concentration, self.estimator = request.steps, c, subject.estimator
        self.count = int(min(2 * c, VALUES_AN_OBSERVATION * n)) + 32
        self.cells = (len(family.data.values) + self.count) * family.data.values[0].size
        check_size(predictive, self.cells)
        family.replicates(self.estimator.centre, np.random.default_rng(0), 1)
        self.route = plug_in_route(predictive, subject, (np.inf,)) if family.has_density else None
        self.urn = Dirichlet(family.data.weights)
        root = np.sqrt(n / (n + c))
        self.pull = root / (1 + root)

    def stages(self, rng: np.random.Generator, draws: range) -> Iterator[Stage]:
        data, c = self.family.data, self.concentration
        shares = self.urn.draw(rng, len(draws))
        resampled, good = self.estimator.read(Population(shares), rng)
        thetas, solved = self._plug_in(rng, len(draws))
        good = good if solved is None else good & solved
        thetas = thetas + self.pull * (resampled - self.estimator.centre)
        fresh, rows = self.family.impute(thetas, shares, self.count, rng)
        observed = rng.beta(data.size, c, (len(draws), 1))
        limit = np.hstack([observed * shares, (1 - observed) * self._sticks(rng, len(draws))])

        seen = np.broadcast_to(data.values, (len(draws), *data.values.shape))
        values = np.concatenate([seen, fresh], axis=1)
        rows = np.hstack([np.broadcast_to(np.arange(seen.shape[1]), seen.shape[:2]), rows])
        counts, done = np.pad(data.weights, (0, self.count)), 0.0
        for step in self.steps:
            weights = limit
            if step < np.inf:
                counts, done = counts + rng.multinomial(int(step - done), limit), step
                weights = counts / (data.size + step)
            population = Population(weights, values, None if self.family.identical else rows)
            yield Stage(population, converged=good)

    def _plug_in(self, rng: np.random.Generator, draws: int) -> tuple[Array, np.ndarray | None]:
        """The plug-in's limit; for a simulator, the minimiser on a data set of its own."""
        if self.route is not None:
            return next(self.route.draw(rng, draws))
        data, centres = self.family.data, np.tile(self.estimator.centre, (draws, 1))
        shares, count = np.tile(data.weights / data.size, (draws, 1)), max(2, round(data.size))
        values, rows = self.family.impute(centres, shares, count, rng)
        weights = np.full(rows.shape, 1 / count)
        population = Population(weights, values, None if self.family.identical else rows)
        return self.estimator.read(population, rng)

    def _sticks(self, rng: np.random.Generator, draws: int) -> Array:
        """Weights under which the fresh values vary as a Dirichlet process does."""
        count, c = self.count, self.concentration
        if count <= c + 1:
            return np.full((draws, count), 1 / count)
        return rng.dirichlet(np.full(count, c / (count - c - 1)), draws)
