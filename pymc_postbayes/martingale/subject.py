"""A model as the subject of resampling."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pymc as pm

from pymc_postbayes._data import Sample
from pymc_postbayes._model import Parameters
from pymc_postbayes.generalized.rewrite import reweighted
from pymc_postbayes.generalized.term import Term
from pymc_postbayes.generalized.terms import by_name, data_variables, read_terms
from pymc_postbayes.martingale.estimator import Estimator
from pymc_postbayes.predictives.base import Request, Resampler


@dataclass(frozen=True, eq=False)
class Subject:
    """A model's parameters, terms and rows.

    Attributes
    ----------
    estimator
        What minimises the loss on a population; None where the predictive has no need of that.
    model, weights
        As the user gave them.
    """

    model: pm.Model
    weights: Any
    parameters: Parameters
    terms: Sequence[Term]
    data: Sample
    estimator: Estimator | None
    attrs: Mapping[str, Any]

    @classmethod
    def of(
        cls,
        model: pm.Model,
        predictive: Any,
        *,
        limit_only: bool = True,
        covariates: Any = None,
        loss: Any = None,
        weights: Any = None,
        **options: Any,
    ) -> "Subject":
        """Read ``model``, and fit it unless the predictive has the limit without a minimiser.

        ``options`` go to the :class:`Estimator`.
        """
        if limit_only and getattr(predictive, "samples_model", False):
            terms = read_terms(model, loss, weights)
            if not terms:
                raise ValueError("The model has no observed variable, so nothing to resample.")
            return cls(model, weights, Parameters(model), terms, terms[0].data, None, {"prior": 1})
        if not hasattr(predictive, "resampler"):
            _check_imputable(predictive, read_terms(model), covariates)
        fit = Estimator(model, loss=loss, weights=weights, **options)
        return cls(model, weights, fit.parameters, fit.terms, fit.data, fit, fit.attrs)

    def prepared(self, predictive: Any, request: Request, resampler: Resampler) -> Estimator | None:
        """The estimator, ready for the populations of ``resampler``, if it is to read them."""
        if self.estimator is None or resampler.knows_thetas:
            return None
        if self.estimator.penalized is not None:
            bayesian = getattr(predictive, "samples_model", False)
            self.estimator.penalized.prepare(request, perturbed=not bayesian)
        return self.estimator


def with_weights(model: pm.Model, weights: Any) -> pm.Model:
    """The model with these frequencies, one array or a dict by observed variable."""
    if weights is None:
        return model
    return reweighted(model, by_name(weights, [x.name for x in data_variables(model)], "weights"))


def _check_imputable(predictive: Any, terms: Sequence[Term], covariates: Any) -> None:
    """Refuse a model whose rows cannot be replaced by a model-free predictive's new values."""
    name = type(predictive).__name__
    if len(terms) != 1 or (law := terms[0].law) is None:
        raise ValueError(
            f"{name} imputes new values, so the model needs exactly one observed variable and no "
            "LossPotential. Use BayesianBootstrap."
        )
    if covariates is None and not law.identical:
        raise ValueError(
            f"Each row of {terms[0].name!r} has a distribution of its own, and {name} would "
            "ignore that. Pass the model's predictors as `covariates`, or use BayesianBootstrap."
        )
