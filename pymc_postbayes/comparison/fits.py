"""The three posteriors of one model, in one call."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm

from pymc_postbayes.generalized.rewrite import generalize
from pymc_postbayes.martingale.driver import sample_martingale

# The options of pm.sample that mean the same to sample_martingale.
_SHARED_OPTIONS = ("draws", "chains", "cores", "progressbar", "var_names", "backend")


class Fits(dict[str, Any]):
    """A dict of name to result that remembers each result's model.

    Parameters
    ----------
    results : mapping of str to result
    models : mapping of str to pymc.Model, optional
        The model that each result was drawn from.

    Attributes
    ----------
    models : dict of str to pymc.Model
    """

    def __init__(
        self, results: Mapping[str, Any], models: Mapping[str, pm.Model] | None = None
    ) -> None:
        super().__init__(results)
        self.models = dict(models or {})

    def add(self, name: str, result: Any, model: pm.Model | None = None) -> None:
        """Add a fit with its model, which is left out for a fit that has none."""
        self[name] = result
        self.models.pop(name, None)
        if model is not None:
            self.models[name] = model

    def __repr__(self) -> str:
        return f"Fits({', '.join(map(repr, self))})"


def sample_all(
    model: pm.Model | None = None,
    *,
    loss: Any = None,
    predictive: Any = None,
    **sample_options: Any,
) -> Fits:
    """Draw a model's Bayes, generalised and martingale posteriors.

    This is ``pm.sample(model=model)``, ``pm.sample(model=pb.generalize(model, loss))`` and
    ``pb.sample_martingale(model=model, predictive=predictive)``. A model that one of them
    refuses is refused before any Markov chain runs.

    Parameters
    ----------
    model : pymc.Model, optional
        An ordinary model; by default the enclosing one. It is not changed.
    loss : Loss or dict of str to Loss, optional
        The generalised posterior's loss, as in :func:`generalize`.
    predictive : Predictive, optional
        The martingale posterior's predictive; by default the Bayesian bootstrap.
    **sample_options
        Passed to ``pm.sample``. ``draws``, ``chains``, ``cores``, ``progressbar``,
        ``var_names``, ``backend`` and ``random_seed`` apply to the martingale posterior too.

    Returns
    -------
    Fits
        The results ``"bayes"``, ``"generalized"`` and ``"martingale"``.

    Examples
    --------
    >>> fits = pb.sample_all(model, random_seed=1)  # doctest: +SKIP
    >>> pb.summary(fits); pb.compare(fits); pb.plot_compare(fits)  # doctest: +SKIP
    """
    model = pm.modelcontext(model)
    if "step" in sample_options:
        raise ValueError(
            "A `step` belongs to one model, and sample_all fits two. Call pm.sample on the model "
            "and on pb.generalize(model) yourself."
        )
    seed = sample_options.pop("random_seed", None)
    tuning, resampling, *chains = map(int, np.random.default_rng(seed).integers(2**30, size=4))
    shared = {
        key: sample_options[key] for key in _SHARED_OPTIONS if sample_options.get(key) is not None
    }
    if predictive is not None:
        shared["predictive"] = predictive

    robust = generalize(model, loss, random_seed=tuning)
    martingale = sample_martingale(model=model, random_seed=resampling, **shared)
    bayes = pm.sample(model=model, random_seed=chains[0], **sample_options)
    generalized = pm.sample(model=robust, random_seed=chains[1], **sample_options)
    return Fits(
        {"bayes": bayes, "generalized": generalized, "martingale": martingale},
        {"bayes": model, "generalized": robust, "martingale": model},
    )
