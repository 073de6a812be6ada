"""The one resampling driver."""

import time
from typing import Any

import numpy as np
import pymc as pm

from pymc_postbayes._data import Sample
from pymc_postbayes._describe import describe
from pymc_postbayes._parallel import map_tasks, spawn_seeds
from pymc_postbayes._results import build_result
from pymc_postbayes.predictives.base import Population
from pymc_postbayes.predictives.bootstrap import BayesianBootstrap, Urn


def _median(x: Any, w: Any) -> Any:
    return np.quantile(x, 0.5, axis=0, weights=w, method="inverted_cdf")


def _var(x: Any, w: Any) -> Any:
    return w @ (x - w @ x) ** 2


_NAMED = {
    "mean": lambda x, w: w @ x,
    "median": _median,
    "var": _var,
    "std": lambda x, w: _var(x, w) ** 0.5,
}


def _batch(job: Any, task: Any) -> Any:
    fitted, data, estimator, statistics, jax = job
    rng, draws = np.random.default_rng(task[0]), task[1]
    found, converged = {}, np.ones(draws, bool)
    if isinstance(fitted, Urn):
        population: Population = fitted.limit(rng, draws)
    else:
        future = fitted.simulate(rng, draws, np.inf, 0, bool(estimator or statistics), jax)
        found, population = dict(future.curves), future.limit
    if estimator:
        found["thetas"], converged = estimator.read(population, rng)
    for name, f in statistics.items():
        values = [data.values] * draws if population.values is None else population.values
        found[name] = np.array(list(map(f, values, population.weights)))
    return found | {"converged": converged}


def sample_martingale(
    draws: int = 1000, *, chains: int = 4, predictive: Any = None, model: Any = None,
    loss: Any = None, prior: Any = "auto", observed: Any = None, covariates: Any = None,
    statistics: Any = None, weights: Any = None, importance: Any = None, groups: Any = None,
    cores: Any = None, executor: Any = None, backend: Any = None, random_seed: Any = None,
    progressbar: bool = True, var_names: Any = None,
) -> Any:
    """Draw from a martingale posterior."""
    start = time.perf_counter()
    predictive = predictive or BayesianBootstrap()
    estimator, attrs = None, {}
    if observed is None:
        from pymc_postbayes.martingale.estimator import Estimator

        model = pm.modelcontext(model)
        estimator = Estimator(
            model, loss=loss, prior=prior, weights=weights, importance=importance, groups=groups,
            backend=backend,
        )
        data, attrs = estimator.data, estimator.attrs
    else:
        data = Sample.of("observed", observed, weights)
    fitted = predictive.fit(data.values, covariates, weights=data.weights)
    if not isinstance(statistics, dict):
        statistics = {name: name for name in statistics or ()}
    statistics = {name: _NAMED.get(f, f) for name, f in statistics.items()}
    total, size = draws * chains, int(np.clip(2e6 // len(data.values), 1, 250))
    sizes = np.diff([*range(0, total, size), total]).tolist()
    batches = map_tasks(
        _batch, (fitted, data, estimator, statistics, backend == "jax"),
        list(zip(spawn_seeds(random_seed, len(sizes)), sizes, strict=True)),
        cores=cores, executor=executor, progressbar=progressbar, description="Resampling",
    )
    found = {name: np.concatenate([x[name] for x in batches]) for name in batches[0]}
    converged = found.pop("converged")
    if estimator:
        found |= estimator.parameters.constrain(found.pop("thetas"), var_names)
    dims, coords = getattr(fitted, "axes", ({}, {}))
    coords = {k: v for k, v in coords.items() if np.ndim(v) == 1}
    attrs = attrs | {
        "method": "martingale", "predictive": describe(predictive),
        "loss": None if loss is None else describe(loss),
        "sampling_time": time.perf_counter() - start,
    }
    return build_result(
        found, chains=chains, attrs=attrs, model=model, sample_stats={"converged": converged},
        data=None if estimator else {"observed_data": {"observed": data.values}},
        dims=dims, coords=coords,
    )
