"""The g-and-k distribution: easy to simulate, with no density in closed form."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

TRUTH = {"A": 3.0, "B": 1.0, "g": 1.0, "k": 0.5}


def quantile(z, A, B, g, k, tanh=np.tanh):
    return A + B * (1 + 0.8 * tanh(g * z / 2)) * (1 + z**2) ** k * z


def black_box(rng, A, B, g, k, size):
    return quantile(rng.standard_normal(size), A, B, g, k)


def written(A, B, g, k, size):
    return quantile(pm.Normal.dist(size=size), A, B, g, k, pt.tanh)


def observe(n, seed=0):
    return black_box(np.random.default_rng(seed), *TRUTH.values(), n)


def priors():
    return [pm.Uniform(name, 0, top) for name, top in zip(TRUTH, (10, 10, 4, 2), strict=True)]
