"""Reading a model's parameters off resampled populations: choosing the route."""

from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm

from pymc_postbayes._data import Array, as_weights
from pymc_postbayes._model import Parameters, parents, quick_function
from pymc_postbayes.generalized.modes import find_modes
from pymc_postbayes.generalized.objective import TermFunction
from pymc_postbayes.generalized.simulation.laws import is_simulator
from pymc_postbayes.generalized.terms import is_generalized, read_with_modes
from pymc_postbayes.generalized.typical import hyperparameters
from pymc_postbayes.losses.mmd import DEFAULT_LOSS
from pymc_postbayes.martingale.fitting import simulated
from pymc_postbayes.martingale.fitting.logistic import Logistic
from pymc_postbayes.martingale.fitting.penalized import LONG, Penalized
from pymc_postbayes.martingale.fitting.risk import NoGradient, Risk
from pymc_postbayes.martingale.fitting.wells import Undetermined, Wells
from pymc_postbayes.martingale.rows import Rows
from pymc_postbayes.predictives.base import Population

_MOST_DENSE = 1000  # parameters whose Hessian is formed


class Estimator:
    """The minimiser of a model's loss, as a function of the population.

    The arguments are those of ``sample_martingale``.

    Attributes
    ----------
    centre
        The unconstrained parameters on the full data.
    penalized
        The route by which the priors take part, if they do.
    batch
        How many populations to read at once.
    """

    def __init__(
        self,
        model: pm.Model,
        *,
        loss: Any = None,
        prior: Any = "auto",
        weights: Any = None,
        importance: Any = None,
        groups: Any = None,
        backend: str | None = None,
    ) -> None:
        self.parameters = parameters = Parameters(model)
        _check_parameters(parameters)
        self.loss = (_own_loss(model) or None) if loss is None else loss
        terms, self._modes = read_with_modes(model, self.loss, weights)
        self.terms = terms
        rows = Rows.of(model, terms, importance, groups)
        self.data = data = rows.data
        self.attrs: dict[str, Any] = {"prior": False}
        if prior == "auto" and (names := _sloping_potentials(parameters)):
            prior, self.attrs["prior_reason"] = True, f"the potentials {names} may hold data"
        shares = data.weights * as_weights(
            "the data", importance, len(data.weights), argument="importance"
        )
        shares *= data.size / max(shares.sum(), 1e-300)
        self._risk = Risk(parameters, terms, rows.places, shares, backend == "jax")
        self.batch = int(np.clip(2**21 // len(shares), 1, 250))
        self.penalized: Penalized | None = None
        self._logistic: Logistic | None = None
        try:
            self._choose(prior)
        except NoGradient:
            raise ValueError(
                f"The loss of {[x.name for x in terms]} has no gradient. It can be resampled only "
                "as the model's one observed variable, and with prior=False."
            ) from None

    def _choose(self, prior: Any) -> None:
        risk, determined = self._risk, True
        required = not isinstance(prior, str) and bool(prior)
        if len(self.terms) == 1 and not (required or risk.jax or self.parameters.potentials):
            self._logistic = Logistic.of(self.parameters, self.terms[0], risk.weights)
        if self._logistic is not None:
            self.centre = self._logistic.well.theta
            return
        try:
            self.centre = self._alone.centre
        except Undetermined as error:
            if prior != "auto" and not required:
                raise ValueError(
                    f"The loss alone does not determine the parameters: {error}. Pass prior=True "
                    'or "auto", so that the priors take part.'
                ) from None
            determined = False
            self.attrs["prior_reason"] = str(error)
        if required or not determined:
            self.penalized = Penalized(risk, determined)
            self.centre, self.attrs["prior"] = self.penalized.centre, True

    @cached_property
    def _alone(self) -> "Wells | simulated.Reader":
        """The route for the loss alone."""
        parameters, terms = self.parameters, self.terms
        read = parents(parameters.model, [x for term in terms for x in term.inputs])
        if unread := [rv.name for rv in parameters.rvs if rv not in read]:
            raise Undetermined(f"it does not depend on {unread}")
        longest = max(len(parameters.indices([rv])) for rv in read)
        functions = [TermFunction(parameters, term) for term in terms]
        if parameters.size > _MOST_DENSE or (
            longest > LONG and hyperparameters(parameters, functions)
        ):
            raise Undetermined("the model has latent effects")
        modes = self._modes or find_modes(parameters, terms)
        if len(terms) == 1 and functions[0](modes[0].theta)[1] is None:
            return simulated.reader(functions[0], modes)
        return Wells(self._risk, modes)

    def read(
        self, population: Population, rng: np.random.Generator, **stage: Any
    ) -> tuple[Array, np.ndarray]:
        """Each population's minimiser, and whether the search for it converged.

        ``stage`` matters where the priors take part; see :meth:`Penalized.read`.
        """
        if self.penalized is not None:
            return self.penalized.read(population, rng, **stage)
        if self._logistic is None or population.values is not None:
            return self._alone.read(population, rng)
        thetas, _, converged = self._logistic.fit(population.weights)
        if not converged.all():
            again = Population(population.weights[~converged])
            thetas[~converged], converged[~converged] = self._alone.read(again, rng)
        return thetas, converged


def _own_loss(model: pm.Model) -> dict[str, Any]:
    """A simulator has no log loss, so it gets the default of ``generalize``."""
    plain = (rv for rv in model.observed_RVs if not is_generalized(rv))
    return {rv.name: DEFAULT_LOSS for rv in plain if is_simulator(rv)}


def _check_parameters(parameters: Parameters) -> None:
    if not parameters.size:
        raise ValueError(
            "The model has no free variable. For statistics of plain data, pass `observed`."
        )
    if parameters.discrete:
        raise ValueError(
            f"{[rv.name for rv in parameters.discrete]} take whole numbers, which a minimiser "
            "cannot move. Marginalise them out, as pm.Mixture does, or use pb.PosteriorPredictive."
        )


def _sloping_potentials(parameters: Parameters) -> list[str]:
    """The potentials that are more than walls. One may hold data, so it must not be dropped."""
    if not (potentials := parameters.potentials):
        return []
    sums = parameters.express([x.sum() for x in potentials])
    function = quick_function([parameters.vector], sums)
    points = parameters.start + np.random.default_rng(0).standard_normal((12, parameters.size))
    table = np.transpose([*map(function, points)])
    return [
        potential.name
        for potential, values in zip(potentials, table, strict=True)
        if len(np.unique(values[np.isfinite(values)])) > 1
    ]
