"""Resampling in which the priors take part.

Optimising effects together with their scale collapses the scale, and a few rows cannot show how
much an effect varies. So each draw starts from the posterior. It is then optimised again, under
resampled data and a perturbed prior, along only those directions that many rows inform. Under a
right model that step leaves the posterior as it is; under a wrong one it gives those directions
the bootstrap's spread.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pymc as pm
from pytensor.tensor import TensorVariable
from scipy import linalg
from scipy.sparse.linalg import LinearOperator, cg

from pymc_postbayes._data import Array
from pymc_postbayes._model import Parameters
from pymc_postbayes._optimize import probe
from pymc_postbayes.generalized.modes import find_modes
from pymc_postbayes.generalized.objective import TermFunction, blocks_of
from pymc_postbayes.generalized.pilot import Pilot
from pymc_postbayes.generalized.template import substitute
from pymc_postbayes.generalized.typical import hyperparameters
from pymc_postbayes.martingale.chains import posterior_draws
from pymc_postbayes.martingale.fitting.descent import Well, hessian
from pymc_postbayes.martingale.fitting.laplace import MOST_OUTER, Laplace
from pymc_postbayes.martingale.fitting.risk import Risk, summed
from pymc_postbayes.predictives.base import Population, Request

LONG = 64  # a longer variable in a hierarchy is a set of latent effects
_LEAST_SHARE = 0.3  # of a direction's curvature that must come from the data
_LEAST_SPREAD = 0.6  # of its scores' variance, against that curvature
_MANY_ROWS = 250  # for each direction; one Newton step then errs by under 0.1 sd
_ENOUGH_ROWS = 20, 100  # to inform a parameter: a quarter of all, within these limits


class Penalized:
    """Draws under the loss and the priors; ``determined`` says whether the loss alone would do.

    Call :meth:`prepare` before :meth:`read`.
    """

    def __init__(self, risk: Risk, determined: bool) -> None:
        self.risk, self.determined = risk, determined
        parameters = risk.parameters
        self.functions = [TermFunction(parameters, term) for term in risk.terms]
        self.weights = np.concatenate([risk.weights[place] for place in risk.places])
        self.hyper = [] if determined else hyperparameters(parameters, self.functions)
        self.blocks = blocks_of(parameters, parameters.rvs)
        if self.hyper:
            effects = blocks_of(parameters, [rv for rv in parameters.rvs if rv not in self.hyper])
            pilot = Pilot(
                parameters, risk.terms, partial(_one, risk.prior), effects, thorough=False
            )
            self.centre = pilot.fits()[0][0].theta
        else:
            self.centre = find_modes(parameters, risk.terms, prior=True)[0].theta
        self.scales = probe(partial(_one, risk.posterior), self.centre, self.blocks)
        self.laplace: Laplace | None = None
        self.pool: tuple[Array, np.ndarray] | None = None

    def prepare(self, request: Request, *, perturbed: bool) -> None:
        """Find the directions to optimise, and the posterior draws that the others need.

        Without ``perturbed``, the predictive carries all the uncertainty, and each draw is the
        plain minimiser of the loss and the priors.
        """
        if self.hyper and not (perturbed and request.steps == (np.inf,)):
            raise ValueError(
                f"{[rv.name for rv in self.hyper]} describe latent effects, which no population "
                "of rows determines. Leave out `population` and `paths`, and use "
                "BayesianBootstrap or PosteriorPredictive."
            )
        size = len(self.centre)
        if self.hyper:
            self._draw_posterior(request)
            some, _ = self._starts(np.random.default_rng(0), range(min(request.draws, 200)))
            self.centre = some.mean(axis=0)
            self.scales = probe(
                partial(_one, self.risk.posterior), self.centre, self.blocks, self.scales
            )
        basis = self._directions(everything=not perturbed)
        if not self.hyper and basis.shape[1] < size:
            self._draw_posterior(request)
        kinked = any(x.loss is None or x.kinked for x in self.risk.terms)
        self.well = Well(self.centre, basis, kinked=kinked).guarded(
            self.risk.parameters.constrained
        )
        self.dual = np.linalg.pinv(basis / self.scales[:, None]) / self.scales
        self.bends = self._prior_bends(self.centre[None]) if basis.size else np.zeros((1, 0, 0))
        # Where the data decide, the objective is the same quadratic for every draw.
        quadratic = self.weights.sum() >= _MANY_ROWS * basis.shape[1] and not kinked
        self.settled = np.trace(self.bends[0]) < 0.05 or not (self.laplace or self.pool)
        self.one_step = bool(self.hyper) and self.settled and quadratic

    def read(
        self,
        population: Population,
        rng: np.random.Generator,
        *,
        draws: range,
        share: float,
        size: float | None = None,
    ) -> tuple[Array, np.ndarray]:
        """The parameters of each population, and whether they can be trusted.

        Parameters
        ----------
        rng
            In the same state at every step of a path.
        draws
            The draws' numbers.
        share
            How much of the limit's variance the population has reached.
        size
            The observations that the prior is weighed against, for a plain minimiser.
        """
        risk = self.risk
        if size is not None:
            stretch = size / risk.weights.sum()
            loss = risk.on(population._replace(weights=population.weights * stretch))
            well = replace(self.well, basis=self.well.basis / np.sqrt(stretch))
            fits = well.resampled(summed(loss, risk.prior), len(draws))
            return fits.thetas, fits.converged
        starts, good = self._starts(rng, draws)
        starts = self.centre + np.sqrt(share) * (starts - self.centre)
        if not self.well.basis.size:
            return starts, good
        heights, axes = np.linalg.eigh(self.bends if self.settled else self._prior_bends(starts))
        noise = np.sqrt(share * heights.clip(0)) * rng.standard_normal(
            (len(starts), len(self.dual))
        )
        # Slopes with the prior's curvature as their covariance.
        tilts = (axes @ noise[..., None])[..., 0] @ self.dual

        def tilt(thetas: Array, at: np.ndarray) -> tuple[Array, Array]:
            return np.einsum("ds,ds->d", thetas - starts[at], tilts[at]), tilts[at]

        objectives, basis = summed(risk.on(population), risk.prior, tilt), self.well.basis
        if self.one_step:
            thetas = starts - objectives(starts, np.arange(len(starts)))[1] @ basis @ basis.T
            return thetas, good & np.isfinite(thetas).all(axis=1)
        fits = self.well.descend(objectives, starts, 0.02)
        return fits.thetas, good & fits.converged

    def _starts(self, rng: np.random.Generator, draws: range) -> tuple[Array, np.ndarray]:
        if self.pool is not None:
            at = np.arange(draws.start, draws.stop)
            return self.pool[0][at], self.pool[1][at]
        count = len(draws)
        thetas = self.laplace.draw(rng, count) if self.laplace else np.tile(self.centre, (count, 1))
        return thetas, np.ones(count, bool)

    def _prior_bends(self, thetas: Array) -> Array:
        """The prior's Hessian along the basis, at each of ``thetas``."""
        basis = self.well.basis
        slopes = [
            self.risk.prior(thetas + 0.01 * x)[1] @ basis for x in (0 * basis[:, 0], *basis.T)
        ]
        with np.errstate(invalid="ignore"):
            bends = (np.stack(slopes[1:], axis=1) - slopes[0][:, None]) / 0.01
        return np.where(np.isfinite(bends), bends, 0)

    def _draw_posterior(self, request: Request) -> None:
        risk, parameters = self.risk, self.risk.parameters
        self.laplace = Laplace.of(
            risk.posterior, self.centre, self.scales, _outer(parameters, self.hyper)
        )
        if self.laplace is None:
            with pm.Model(model=None) as model:
                steps = pm.Flat("steps", shape=parameters.size)
                theta = self.centre + self.scales * steps
                pm.Potential("posterior", -substitute([risk.graph], {parameters.vector: theta})[0])
            found, good = posterior_draws(model, Parameters(model), request, 1, target_accept=0.9)
            self.pool = self.centre + self.scales * found, good

    def _directions(self, everything: bool) -> Array:
        """Steps of one sd along which the data, and many of their rows, decide."""
        risk, size = self.risk, len(self.centre)
        chosen = np.arange(size) if everything or self.determined else self._informed()
        basis = np.zeros((size, len(chosen)))
        basis[chosen, np.arange(len(chosen))] = self.scales[chosen]
        if not len(chosen):
            return basis
        followers = np.setdiff1d(np.arange(size), [*chosen, *risk.parameters.indices(self.hyper)])
        for column in basis.T if len(followers) else ():
            column[followers] = self._following(column, followers)
        whole = hessian(risk.posterior, self.centre, basis, 0.5)
        heights, axes = np.linalg.eigh(np.where(np.isfinite(whole), whole, np.eye(len(whole))))
        basis = basis @ axes / np.sqrt(np.maximum(np.abs(heights), 1e-12))
        if everything:
            return basis
        shares, axes = linalg.eigh(np.nan_to_num(hessian(risk.loss, self.centre, basis, 0.1)))
        basis, shares = basis @ axes[:, shares > _LEAST_SHARE], shares[shares > _LEAST_SHARE]
        if self.determined or not len(shares):
            return basis
        # Separated data, or an edge of the support, leave scores that hardly vary.
        scores = np.array([(self._rows(0.01 * x) - self._rows(-0.01 * x)) / 0.02 for x in basis.T])
        if not np.isfinite(scores).all():
            return basis[:, :0]
        spread = np.cov(scores, aweights=self.weights, ddof=0)
        ratios, axes = linalg.eigh(np.atleast_2d(spread) * self.weights.sum(), np.diag(shares))
        return basis @ (axes / np.linalg.norm(axes, axis=0))[:, ratios > _LEAST_SPREAD]

    def _rows(self, step: Array) -> Array:
        """Each row's loss, a ``step`` from the centre."""
        rows = np.concatenate([f.term.rate * f.rows(self.centre + step) for f in self.functions])
        return np.where(self.weights > 0, rows, 0.0)

    def _informed(self) -> np.ndarray:
        """The positions on whose curvature many rows have a like effect."""
        parameters, weights, found = self.risk.parameters, self.weights, []
        centre = self._rows(0 * self.centre)
        enough = np.clip(weights.sum() / 4, *_ENOUGH_ROWS)
        for block in blocks_of(parameters, [rv for rv in parameters.rvs if rv not in self.hyper]):
            for k in block if len(block) <= LONG else ():
                step = 0.5 * self.scales * (np.arange(len(self.centre)) == k)
                bends = np.abs(self._rows(step) + self._rows(-step) - 2 * centre)
                # By their roots, so that a few outliers do not count for all the rows.
                if (weights @ np.sqrt(bends)) ** 2 > enough * (weights @ bends):
                    found.append(k)
        return np.array(found, int)

    def _following(self, step: Array, followers: np.ndarray) -> Array:
        """How far the ``followers`` move, to stay at their best, after a ``step`` of the others."""
        scales, base = self.scales[followers], self.risk.posterior(self.centre[None])[1][0]

        def change(move: Array) -> Array:
            gradient = self.risk.posterior((self.centre + 1e-4 * move)[None])[1][0]
            return (gradient - base)[followers] * scales / 1e-4

        def product(x: Array) -> Array:
            move = np.zeros_like(self.centre)
            move[followers] = x.ravel() * scales
            return change(move)

        matrix = LinearOperator((len(followers),) * 2, product, dtype=float)
        with np.errstate(all="ignore"):
            moved = cg(matrix, -change(step), atol=1e-4, rtol=1e-2, maxiter=40)[0] * scales
        return moved if np.isfinite(moved).all() else np.zeros_like(moved)


def _one(function: object, theta: Array) -> tuple[float, Array]:
    [value], [gradient] = function(theta[None])  # type: ignore[operator]
    return value, gradient


def _outer(parameters: Parameters, hyper: Sequence[TensorVariable]) -> np.ndarray:
    """The few positions that are far from Gaussian, given which the others are close to it."""
    if not hyper and parameters.size <= MOST_OUTER // 2:
        return np.arange(parameters.size)
    short = [rv for rv in parameters.rvs if len(parameters.indices([rv])) <= MOST_OUTER // 2]
    scalars = [rv for rv in short if rv in hyper and not parameters.shapes[rv]]
    return parameters.indices(rv for rv in short if parameters.transforms[rv] or rv in scalars)
