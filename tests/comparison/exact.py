"""Posteriors on a grid, as oracles and as stand-ins for ``pm.sample``, which compiles slowly."""

import numpy as np
import pymc as pm
from scipy import special, stats

from pymc_postbayes._results import build_result


def normal_model(y, dims=None):
    with pm.Model(coords=dims) as model:
        mu, sigma = pm.Normal("mu", 0, 10), pm.HalfNormal("sigma", 5)
        pm.Normal("y", mu, sigma, observed=y, dims=dims and list(dims))
    return model


def as_chains(draws, model):
    """A result that is read as one of ``pm.sample``."""
    return build_result(draws, chains=4, attrs={}, model=model)


def log_loss(y, mu, sigma):
    return -stats.norm.logpdf(y, mu, sigma)


def mmd_loss(y, mu, sigma, width=1.0):
    """A row's loss under the Gaussian kernel, from the Normal's characteristic function."""
    own, cross = width**2 + 2 * sigma**2, width**2 + sigma**2
    return width / np.sqrt(own) - 2 * width / np.sqrt(cross) * np.exp(
        -((y - mu) ** 2) / (2 * cross)
    )


def normal_crps(y, mu, sigma):
    """Gneiting and Raftery's (2007) closed form."""
    z = (y - mu) / sigma
    return sigma * (z * (2 * special.ndtr(z) - 1) + 2 * stats.norm.pdf(z) - np.pi**-0.5)


class Grid:
    """``normal_model``'s posterior under a loss of each row, which includes its rate."""

    def __init__(self, y, loss=log_loss, points=160):
        mu, sigma = np.meshgrid(np.linspace(-2.5, 2.5, points), np.geomspace(0.3, 6, points))
        self.y, self.mu, self.sigma = np.asarray(y, float), mu.ravel(), sigma.ravel()
        self.log_prior = -(self.mu**2) / 200 - self.sigma**2 / 50 + np.log(self.sigma)
        self.rows = loss(self.y[:, None], self.mu, self.sigma)

    def masses(self, weights=None):
        weights = np.ones(len(self.y)) if weights is None else weights
        return special.softmax(self.log_prior - weights @ self.rows)

    def result(self, model, draws=4000, weights=None, seed=0, masses=None):
        masses = self.masses(weights) if masses is None else masses
        at = np.random.default_rng(seed).choice(len(masses), draws, p=masses)
        return as_chains({"mu": self.mu[at], "sigma": self.sigma[at]}, model)

    def elpd(self, value, masses):
        return np.log(masses @ stats.norm.pdf(value, self.mu, self.sigma))

    def crps(self, value, masses):
        """The integral of (F - step)**2, for the mixture's CDF F."""
        kept = masses > 1e-7
        total = 0.0
        for x in (np.linspace(-15, value, 150), np.linspace(value, 15, 150)):
            cdf = special.ndtr((x[:, None] - self.mu[kept]) / self.sigma[kept]) @ masses[kept]
            total += np.trapezoid((cdf / masses[kept].sum() - (x[-1] > value)) ** 2, x)
        return total

    def left_out(self, score):
        """Each row's score under the posterior of the others."""
        others = 1 - np.eye(len(self.y))
        return np.array([score(y, self.masses(w)) for y, w in zip(self.y, others, strict=True)])
