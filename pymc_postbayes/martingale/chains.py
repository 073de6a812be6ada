"""Posterior draws by ``pm.sample``, for the routes that start from them."""

from typing import Any

import numpy as np
import pymc as pm
from arviz_stats.base import array_stats

from pymc_postbayes._data import Array
from pymc_postbayes._model import Parameters
from pymc_postbayes.generalized.fitted import vectors
from pymc_postbayes.predictives.base import Request

_CHAINS = 4
_MOST_R_HAT = 1.05


def posterior_draws(
    model: pm.Model, parameters: Parameters, request: Request, thinning: int, **options: Any
) -> tuple[Array, np.ndarray]:
    """The request's number of draws, as vectors, and whether each can be trusted."""
    length = max(-(-request.draws // _CHAINS) * thinning, 500)
    result = pm.sample(
        length,
        chains=_CHAINS,
        cores=request.cores or 1,
        model=model,
        random_seed=int(np.random.default_rng(request.seed).integers(2**30)),
        progressbar=request.progressbar,
        var_names=[rv.name for rv in parameters.rvs],
        compute_convergence_checks=False,
        **options,
    )
    if (result.posterior.sizes["chain"], result.posterior.sizes["draw"]) != (_CHAINS, length):
        raise KeyboardInterrupt  # pm.sample has caught one
    thetas = vectors("the posterior", result, parameters)
    good = np.ones(len(thetas), bool)
    if "diverging" in result.sample_stats:
        good &= ~result.sample_stats["diverging"].values.ravel()
    with np.errstate(all="ignore"):
        r_hat = array_stats.rhat(thetas.reshape(_CHAINS, length, -1), chain_axis=0, draw_axis=1)
    good &= not (r_hat > _MOST_R_HAT).any()
    kept = np.linspace(0, len(thetas) - 1, request.draws).round().astype(int)
    return thetas[kept], good[kept]
