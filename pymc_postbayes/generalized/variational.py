"""Generalised variational inference."""

import time
import warnings
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pymc as pm
from scipy import integrate, special

from pymc_postbayes._data import Array
from pymc_postbayes._describe import describe
from pymc_postbayes._model import Parameters
from pymc_postbayes._optimize import minimize, probe, variances
from pymc_postbayes._parallel import as_count, map_tasks
from pymc_postbayes._results import build_result
from pymc_postbayes._standardize import Standardize
from pymc_postbayes.generalized.gaussian import Fit, Gaussian, Slope, fit_gaussian
from pymc_postbayes.generalized.objective import TermFunction, blocks_of
from pymc_postbayes.generalized.target import Target
from pymc_postbayes.generalized.terms import read_terms
from pymc_postbayes.generalized.typical import hyperparameters

_MAX_SIZES = {"fullrank": 2000, "meanfield": 20_000}


@dataclass(frozen=True)
class KL:
    """The Kullback-Leibler divergence of q from the prior.

    With it, the best q of all is the posterior that ``pm.sample`` draws from.
    """

    def slope(self, target: Target, q: Gaussian, normal: Array) -> Slope:
        """The divergence, up to a constant, and its derivatives."""
        log_prior, gradients = target.log_prior_and_gradient(q.place(normal))
        return Slope(-log_prior.mean() - q.log_volume, -gradients / len(normal), normal, 1.0)


@dataclass(frozen=True)
class Renyi:
    """Rényi's divergence, ``log(integral(q**alpha * prior**(1 - alpha))) / (alpha * (alpha - 1))``.

    Parameters
    ----------
    alpha
        Positive. Under a wide prior, q's variance is ``1 / alpha`` times the posterior's, and a
        prior that conflicts with the data pulls less for ``alpha < 1``. One is :class:`KL`.
    """

    alpha: float

    def __post_init__(self) -> None:
        if not (isinstance(self.alpha, Real) and 0 < self.alpha < np.inf):
            raise ValueError(f"Renyi's alpha is {self.alpha!r}. Pass a positive, finite number.")

    def slope(self, target: Target, q: Gaussian, normal: Array) -> Slope:
        """The divergence, up to a constant, and its derivatives."""
        alpha = self.alpha
        if alpha == 1:
            return KL().slope(target, q, normal)
        # q ** alpha is a Gaussian too, so only the prior's power is left to average.
        tempered = normal / np.sqrt(alpha)
        log_prior, gradients = target.log_prior_and_gradient(q.place(tempered))
        powers = (1 - alpha) * log_prior
        value = -(special.logsumexp(powers) / (1 - alpha) + q.log_volume) / alpha
        shares = special.softmax(powers)[:, None]
        return Slope(
            value, -np.where(shares > 0, shares * gradients, 0) / alpha, tempered, 1 / alpha
        )


def sample_variational(
    draws: int = 1000,
    *,
    model: pm.Model | None = None,
    divergence: KL | Renyi = KL(),
    family: str = "fullrank",
    chains: int = 4,
    random_seed: Any = None,
    progressbar: bool = True,
    var_names: list[str] | None = None,
) -> Any:
    """Draw from the Gaussian q that minimises ``E_q[rate * n * D] + divergence(q, prior)``.

    q lives in the unconstrained space. The search needs no step size and stops by itself; if it
    does not settle, it warns, and ``sample_stats["converged"]`` is false.

    Parameters
    ----------
    draws
        Independent draws in each chain.
    model
        A model whose losses have gradients; by default the enclosing one. An ordinary observed
        variable takes part with its likelihood.
    divergence
        :class:`KL` or :class:`Renyi`.
    family
        ``"fullrank"``, or ``"meanfield"`` for independent parameters, which is too narrow where
        they are correlated.
    chains
        Equal sets of draws from the one fit, so that ArviZ's diagnostics work.
    random_seed
        An integer or a ``numpy.random.Generator``.
    progressbar
        Whether to show that the search is running.
    var_names
        The variables to store; by default all, with the deterministics.

    Returns
    -------
    What ``pm.sample`` returns. The group ``variational`` holds ``q_mean`` and ``q_root``, q's
    Cholesky factor or sds.

    References
    ----------
    Knoblauch, Jewson and Damoulas (2022), An optimization-centric view on Bayes' rule.

    Examples
    --------
    >>> pb.sample_variational(model=robust, divergence=pb.Renyi(0.5))  # doctest: +SKIP
    """
    began = time.perf_counter()
    model = pm.modelcontext(model)
    total = as_count("draws", draws) * as_count("chains", chains)
    if family not in _MAX_SIZES:
        raise ValueError(f'`family` is {family!r}. Pass "fullrank" or "meanfield".')
    if not isinstance(divergence, KL | Renyi):
        raise ValueError(f"`divergence` is {divergence!r}. Pass pb.KL() or pb.Renyi(alpha).")
    if unknown := [name for name in var_names or () if name not in model.named_vars]:
        raise ValueError(f"The model has no variable {unknown[0]!r}; check `var_names`.")
    parameters = Parameters(model)
    if not 0 < parameters.size <= _MAX_SIZES[family]:
        raise ValueError(
            f"The model has {parameters.size} parameters; the limits are 1 to {_MAX_SIZES}. "
            "Use the mean-field family, or pm.sample."
        )
    target = Target(parameters, read_terms(model))
    if blocked := target.without_gradient():
        raise ValueError(
            f"Variational inference needs gradients, and there is none for {blocked}: a discrete "
            "variable or a black-box simulator. Use pm.sample."
        )

    rng = np.random.default_rng(random_seed)
    [fit] = map_tasks(
        lambda target, family: fit_variational(target, divergence, _start(target, family), rng),
        target,
        [family],
        progressbar=progressbar,
        description="Fitting q",
    )
    if fit.converged and _jumps(target, fit.gaussian, rng):
        raise ValueError(
            "Variational inference needs gradients, and this model's miss part of its loss, which "
            "moves in steps as a count of errors does. Use a smooth loss, or pm.sample with "
            "pm.Slice or pm.Metropolis."
        )
    if not fit.converged:
        warnings.warn(
            f"The variational fit did not converge: with {fit.points} points it still moved by "
            f"{fit.change:.3g} times its tolerance. The posterior may be improper, or far from "
            "Gaussian. Use pm.sample, or give the priors a scale.",
            stacklevel=2,
        )
    thetas = fit.gaussian.place(rng.standard_normal((total, parameters.size)))
    attrs = {
        "method": "variational",
        "family": family,
        "divergence": describe(divergence),
        "converged": fit.converged,
        "points": fit.points,
        "sampling_time": time.perf_counter() - began,
    }
    return build_result(
        parameters.constrain(thetas, var_names),
        chains=chains,
        attrs=attrs,
        model=model,
        sample_stats={"converged": np.full(total, fit.converged)},
        data={"variational": {"q_mean": fit.gaussian.mean, "q_root": fit.gaussian.root}},
    )


def fit_variational(
    target: Target, divergence: KL | Renyi, start: Gaussian, rng: np.random.Generator
) -> Fit:
    """Minimise the expected loss plus the divergence, over Gaussians like ``start``."""

    def objective(q: Gaussian, normal: Array) -> Slope:
        with np.errstate(all="ignore"):
            loss, gradients = target.loss_and_gradient(q.place(normal))
            penalty = divergence.slope(target, q, normal)
            value, gradients = loss.mean() + penalty.value, gradients / len(normal)
        if penalty.normal is normal:
            return Slope(value, gradients + penalty.gradients, normal, penalty.volume)
        stacked = np.vstack([gradients, penalty.gradients]), np.vstack([normal, penalty.normal])
        return Slope(value, *stacked, penalty.volume)

    return fit_gaussian(objective, start, rng)


def _jumps(target: Target, q: Gaussian, rng: np.random.Generator) -> bool:
    """Whether the loss changes along paths through q by more than its gradient accounts for."""
    ends = q.place(rng.standard_normal((2, 4, len(q.mean))))
    paths = np.linspace(*ends, 17, axis=1)
    with np.errstate(all="ignore"):
        losses, gradients = target.loss_and_gradient(paths.reshape(-1, len(q.mean)))
    slopes = np.einsum("abp,ap->ab", gradients.reshape(paths.shape), ends[1] - ends[0])
    losses = losses.reshape(slopes.shape)
    missed = losses[:, -1] - losses[:, 0] - integrate.simpson(slopes, dx=1 / 16)
    return bool(np.abs(missed).mean() > 0.1 + 0.1 * np.ptp(losses, axis=1).mean())


def _start(target: Target, family: str) -> Gaussian:
    """Laplace's approximation, searched for from where the model's chains would start."""
    parameters = target.parameters
    theta = parameters.start.copy()
    for rv in parameters.rvs:
        transform = parameters.model.rvs_to_transforms[rv]
        if isinstance(transform, Standardize):
            theta[parameters.slices[rv]] = transform.centre.ravel()

    def energy(point: Array) -> tuple[float, Array]:
        loss, slope = target.loss_and_gradient(point[None])
        log_prior, pull = target.log_prior_and_gradient(point[None])
        return float(loss[0] - log_prior[0]), slope[0] - pull[0]

    # A group scale is held still: its joint mode with the effects is often degenerate.
    upper = hyperparameters(parameters, [TermFunction(parameters, term) for term in target.terms])
    moving = blocks_of(parameters, [rv for rv in parameters.rvs if rv not in upper])
    with np.errstate(all="ignore"):
        mode = minimize(energy, theta, blocks=moving, tolerance=0.01)
        sds = np.sqrt(variances(mode.basis))
        if upper:
            held = probe(energy, mode.theta, blocks_of(parameters, upper))
            sds = np.where(sds > 0, sds, held)
    sds = np.where(sds > 0, sds, 1.0)
    if upper or mode.basis.ndim == 1 or not mode.converged:
        return Gaussian(mode.theta, np.diag(sds) if family == "fullrank" else sds)
    standard = mode.basis / sds[:, None]
    if family == "fullrank":
        return Gaussian(mode.theta, sds[:, None] * np.linalg.cholesky(standard @ standard.T))
    return Gaussian(mode.theta, sds / np.linalg.norm(np.linalg.inv(standard), axis=0))
