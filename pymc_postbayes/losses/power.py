"""What the beta and gamma divergences share: the integral of a power of the density."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_postbayes.losses.bounds import require_honest_censoring
from pymc_postbayes.losses.inputs import shared_parameter
from pymc_postbayes.losses.law import Law


def log_power_integral(law: Law, power: float) -> TensorVariable:
    """The log of the integral, or the sum, of ``p**(1 + power)``; by row in a regression."""
    require_honest_censoring(law)
    b, family = np.float64(power), law.family
    if isinstance(family, pm.MvNormal) or (law.columns and isinstance(family, pm.Normal)):
        return b * law.logp(law.params[0]) - 0.5 * (law.columns or 1) * np.log1p(b)
    if isinstance(family, pm.Normal) and not law.columns:
        return -b * pt.log(_parameter(law, 1) * np.sqrt(2 * np.pi)) - 0.5 * np.log1p(b)
    if isinstance(family, pm.StudentT) and not law.columns:
        nu, sigma = _parameter(law, 0), _parameter(law, 2)
        log_unit = pt.log(sigma * pt.sqrt(nu * np.pi))
        return (
            -b * log_unit + _log_ratio((1 + b) * (nu + 1) / 2) - (1 + b) * _log_ratio((nu + 1) / 2)
        )
    if isinstance(family, pm.Gamma) and not law.columns:
        alpha, scale = _parameter(law, 0), _parameter(law, 1)
        shape = (alpha - 1) * (1 + b) + 1
        value = pt.gammaln(shape) - shape * np.log1p(b) - (1 + b) * pt.gammaln(alpha)
        return pt.switch(shape > 0, value - b * pt.log(scale), np.inf)
    if isinstance(family, pm.Bernoulli) and not law.columns:
        p = law.params[0]
        return pt.log(p ** (1 + b) + (1 - p) ** (1 + b))
    atoms = law.atoms(local=True)
    return pt.log((atoms.masses * pt.exp(b * law.logp(atoms.nodes))).sum(axis=-1))


def _parameter(law: Law, index: int) -> TensorVariable:
    shared = shared_parameter(law, index)
    return (law.params[index] if shared is None else shared).astype("float64")


def _log_ratio(x: TensorVariable) -> TensorVariable:
    return pt.gammaln(x - 0.5) - pt.gammaln(x)
