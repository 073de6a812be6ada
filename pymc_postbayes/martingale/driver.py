"""The one resampling driver: a predictive imputes, and parameters and statistics are read off."""

import time
import warnings
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
import pymc as pm

from pymc_postbayes._data import Sample
from pymc_postbayes._parallel import as_count, check_workers, spawn_seeds
from pymc_postbayes._results import build_result
from pymc_postbayes.martingale.batches import Job, Readings, run
from pymc_postbayes.martingale.record import recorded_arrays, recorded_objects
from pymc_postbayes.martingale.request import as_groups, find_model, make_request
from pymc_postbayes.martingale.statistics import NAMES, Statistics, as_statistics
from pymc_postbayes.predictives.base import Axes, Predictive, Resampler
from pymc_postbayes.predictives.bootstrap import BayesianBootstrap
from pymc_postbayes.predictives.stepwise import check_predictive, resampler_of

_BOOTSTRAP = BayesianBootstrap()


def sample_martingale(
    draws: int = 1000,
    *,
    chains: int | None = 4,
    predictive: Predictive | None = _BOOTSTRAP,
    model: pm.Model | None = None,
    loss: Any = None,
    prior: bool | Literal["auto"] = "auto",
    observed: Any = None,
    covariates: Any = None,
    statistics: Any = None,
    weights: Any = None,
    importance: Any = None,
    groups: Any = None,
    population: int | None = None,
    paths: bool = False,
    cores: int | None = None,
    executor: Executor | None = None,
    backend: str | None = None,
    random_seed: Any = None,
    progressbar: bool = True,
    var_names: str | Sequence[str] | None = None,
) -> Any:
    """Draw from a martingale posterior: impute the rest of the population, and read it.

    Draws are independent. An interrupt returns those that are finished.

    Parameters
    ----------
    draws, chains : int
        The result has ``chains`` times ``draws`` draws.
    predictive : Predictive, default BayesianBootstrap()
        What imputes the population.
    model : pm.Model, optional
        The model whose parameters are wanted; by default the enclosing one.
    loss : Loss or dict, optional
        What the parameters minimise on each population; by default the model's own loss.
    prior : bool or "auto", default "auto"
        Whether the priors take part. With "auto" they do only where the loss leaves a variable
        undetermined, as in a hierarchy.
    observed : array_like, optional
        Plain data, a row for each observation, in the place of a model.
    covariates : array_like, optional
        A row for each observation, on which the predictive is conditional.
    statistics : list or dict, optional
        "mean", "median", "std", "var", or functions ``f(values, weights)`` of a population whose
        weights sum to one. A function with an argument ``covariates`` gets those too.
    weights : array_like, optional
        Frequencies: the same as repeating rows.
    importance : array_like, optional
        Survey weights, in any scale.
    groups : array_like, optional
        Labels of clusters that are resampled whole.
    population : int, optional
        The size of the population, the data included. By default it is infinite.
    paths : bool, default False
        Whether to keep the group ``paths``, whose ``step`` counts the values imputed so far.
    cores : int, optional
        Worker processes. By default up to four start, and only if the job proves long.
    executor : concurrent.futures.Executor, optional
        Runs the batches instead, such as Dask's ``client.get_executor()``.
    backend : {"numba", "c", "jax"}, optional
        The compiler, where the work needs one.
    random_seed : int, sequence of int or Generator, optional
        A seed gives the same draws for any ``cores`` or ``executor``.
    progressbar : bool, default True
        Whether to show progress.
    var_names : str or sequence of str, optional
        What to keep; by default everything, deterministics included.

    Returns
    -------
    InferenceData or DataTree
        As from ``pm.sample``, with each draw's ``converged`` in ``sample_stats``.

    References
    ----------
    Fong, Holmes and Walker (2023), "Martingale posterior distributions".

    Examples
    --------
    >>> with model:
    ...     result = pb.sample_martingale()
    >>> result = pb.sample_martingale(observed=[1, 2, 3, 6], statistics=["mean"], population=100)
    """
    start = time.perf_counter()
    predictive = _BOOTSTRAP if predictive is None else predictive
    chains = as_count("chains", 4 if chains is None else chains)
    total = as_count("draws", draws) * chains
    check_workers(cores, executor)
    check_predictive(predictive)
    _check_choices(prior, paths, backend)
    seeds, wanted = spawn_seeds(random_seed, 2), as_statistics(statistics)
    model = find_model(predictive, model, observed)
    extras = {"covariates": covariates, "importance": importance, "groups": as_groups(groups)}

    if model is None:
        if loss is not None or prior is True:
            raise ValueError(
                "`loss` and `prior` need a `model`. For plain data, pass `statistics`."
            )
        given, subject = Sample.of("observed", observed, weights), None
        plain = all(x is None for x in extras.values()) and not any(map(callable, wanted.values()))
        data = _sorted(given) if plain and getattr(predictive, "ignores_order", False) else given
    else:
        from pymc_postbayes.martingale.subject import Subject  # not loaded for plain data

        subject = Subject.of(
            model, predictive, limit_only=population is None and not paths,
            loss=loss, prior=prior, weights=weights, backend=backend, **extras,
        )  # fmt: skip
        given = data = subject.data
        loss = subject.estimator.loss if subject.estimator else loss
        if wanted and not (len(subject.terms) == 1 and subject.terms[0].template):
            raise ValueError("`statistics` need a model with one observed variable, or `observed`.")
    request = make_request(
        data, population=population, paths=paths, populations=bool(wanted), subject=subject,
        jax=backend == "jax", draws=total, seed=seeds[0], cores=cores, progressbar=progressbar,
        **extras,
    )  # fmt: skip
    reader = Statistics(wanted, data, request.covariates)
    resampler = resampler_of(predictive, request)
    layout = _Layout.of(subject, reader, resampler, var_names, paths)

    estimator = subject.prepared(predictive, request, resampler) if subject else None
    job = Job(resampler, reader, estimator, 1 - data.size / (data.size + np.array(request.steps)))
    readings = run(job, total, seeds[1], cores=cores, executor=executor, progressbar=progressbar)
    readings, chains = _whole_chains(readings, chains, total)
    _warn_of_failures(readings.converged)

    stored = {
        "constant_data": recorded_arrays(extras | {"weights": weights}, with_model=bool(model))
    }
    if subject is None:
        stored["observed_data"] = {"observed": given.values}
    dims, coords = _labels(resampler.axes, reader, observed)
    settings = {
        "method": "martingale",
        **recorded_objects({"predictive": predictive, "loss": loss}),
        "population": None if request.steps[-1] == np.inf else int(population or 0),
    }
    return build_result(
        layout.posterior(readings),
        chains=chains,
        model=model,
        sample_stats={"converged": readings.converged},
        paths=layout.paths(readings) if paths else None,
        data=stored,
        dims=dims,
        coords={**coords, **({"step": np.array(request.steps)} if paths else {})},
        attrs={
            **(subject.attrs if subject else {}),
            **resampler.attrs,
            **settings,
            "sampling_time": time.perf_counter() - start,
        },
    )


def _check_choices(prior: Any, paths: Any, backend: Any) -> None:
    if not (isinstance(prior, bool | np.bool_) or (isinstance(prior, str) and prior == "auto")):
        raise ValueError(f'`prior` must be True, False or "auto"; got {prior!r}.')
    if not isinstance(paths, bool | np.bool_):
        raise ValueError(f"`paths` must be True or False; got {paths!r}.")
    if backend not in (None, "numba", "c", "jax"):
        raise ValueError(f'`backend` must be "numba", "c", "jax" or None; got {backend!r}.')


def _sorted(data: Sample) -> Sample:
    """Sorted rows make medians quick, and the draws independent of the rows' order."""
    if data.values.ndim == 1 and (data.weights == 1).all():
        return Sample(np.sort(data.values), data.weights)
    order = np.lexsort(data.values.reshape(len(data.values), -1).T[::-1])
    return Sample(data.values[order], data.weights[order])


@dataclass(frozen=True)
class _Layout:
    """The names that a result keeps: the model's, and those of statistics and curves."""

    parameters: Any
    of_model: list[str]
    along_paths: list[str]
    others: list[str]

    @classmethod
    def of(
        cls, subject: Any, reader: Statistics, resampler: Resampler, var_names: Any, paths: bool
    ) -> "_Layout":
        parameters = subject and subject.parameters
        free = [rv.name for rv in parameters.rvs] if subject else []
        derived = [x.name for x in parameters.model.deterministics] if subject else []
        dims, coords = resampler.axes
        known = [*free, *derived, *reader.names, *dims]
        if not (free or reader.names) and (paths or not dims):
            raise ValueError(
                f"There is nothing to {'follow along `paths`' if dims else 'draw'}. Pass "
                f"`statistics`: some of {list(NAMES)}, or functions f(values, weights)."
            )
        taken = [*known, *coords, *(parameters.model.coords if subject else ())]
        if clashes := [name for name in (*reader.names, *dims) if taken.count(name) > 1]:
            raise ValueError(
                f"The result would hold {clashes[0]!r} twice. Rename the statistic or variable."
            )
        if paths and "step" in taken:
            raise ValueError("`paths` has a dimension 'step'. Rename the model's own 'step'.")
        chosen = known if var_names is None else np.atleast_1d(var_names).tolist()
        if not chosen or not set(chosen) <= set(known):
            raise ValueError(f"`var_names` must list some of {known}; got {chosen}.")
        of_model = [name for name in (*free, *derived) if name in chosen]
        others = [name for name in (*reader.names, *dims) if name in chosen]
        return cls(parameters, of_model, free if var_names is None else of_model, others)

    def posterior(self, readings: Readings) -> dict[str, np.ndarray]:
        found = {name: x[:, -1] for name, x in readings.statistics.items()} | readings.curves
        values = self._constrain(readings, slice(-1, None), self.of_model)
        return {name: x[:, 0] for name, x in values.items()} | {x: found[x] for x in self.others}

    def paths(self, readings: Readings) -> dict[str, np.ndarray]:
        found = {name: x for name, x in readings.statistics.items() if name in self.others}
        return self._constrain(readings, slice(None), self.along_paths) | found

    def _constrain(self, readings: Readings, at: slice, names: list[str]) -> dict[str, np.ndarray]:
        if not names:
            return {}
        thetas = readings.thetas[:, at]
        values = self.parameters.constrain(thetas.reshape(-1, thetas.shape[2]), names)
        return {name: x.reshape(*thetas.shape[:2], *x.shape[1:]) for name, x in values.items()}


def _whole_chains(readings: Readings, chains: int, total: int) -> tuple[Readings, int]:
    """After an interrupt, as many of the finished draws as fill chains of one length."""
    finished = len(readings.converged)
    if finished == total:
        return readings, chains
    chains = min(chains, finished)
    kept = finished - finished % chains
    warnings.warn(f"Interrupted: the result holds {kept} of {total} draws.", stacklevel=3)
    return readings.first(kept), chains


def _warn_of_failures(converged: np.ndarray) -> None:
    if not converged.all():
        warnings.warn(
            f"{(~converged).sum()} of {len(converged)} draws did not converge or are not finite. "
            "They are kept, and marked in sample_stats['converged'].",
            stacklevel=3,
        )


def _labels(axes: Axes, reader: Statistics, observed: Any) -> Axes:
    """The dims and coords of curves and statistics. A table gives a coordinate for each column."""
    dims, coords = dict(axes[0]), dict[str, Any]()
    for dim, points in axes[1].items():
        table = np.reshape(points, (len(points), -1)).T
        coords[dim] = table[0] if len(table) == 1 else np.arange(len(points))
        if len(table) > 1:
            coords |= {f"{dim}_{k}": (dim, column) for k, column in enumerate(table)}
    if isinstance(observed, pd.DataFrame):
        dims |= dict.fromkeys(reader.named, ("column",))
        coords["column"] = observed.columns.astype(str).tolist()
    return dims, coords
