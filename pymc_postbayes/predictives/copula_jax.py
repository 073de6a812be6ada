"""Predictive resampling of the copula recursions under JAX, on whatever device it has.

The steps are those of ``_numerics.copula``. Their random inputs are drawn with NumPy, so a seed
means the same on both backends.
"""

from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import special

from pymc_postbayes._data import Array
from pymc_postbayes._numerics.copula import local_weight, update, update_class
from pymc_postbayes._numerics.normal import SMALLEST
from pymc_postbayes._numerics.schedule import Schedule

_XP = SimpleNamespace(
    exp=jnp.exp,
    minimum=jnp.minimum,
    maximum=jnp.maximum,
    tails=lambda score: _tails(score, special.erfc(jnp.abs(score) * 0.5**0.5) / 2),
)


def _tails(score: Any, small: Any) -> Any:
    return jnp.where(score < 0, small, 1 - small), jnp.where(score < 0, 1 - small, small)


@jax.jit
def _densities(
    state: Any, similarity: Any, rows: Any, scores: Any, schedule: Schedule, rho: Any
) -> Any:
    def column(weight: Any, inputs: Any) -> Any:
        (lower, upper, ratio), score, rho = inputs
        size = special.ndtri(jnp.maximum(jnp.minimum(lower, upper), SMALLEST))
        own, sigma = jnp.where(lower < upper, size, -size), jnp.sqrt(1 - rho**2)
        lower, upper, factor, weight = update(_XP, lower, upper, own, weight, score, rho, sigma, 0)
        return weight, (lower, upper, ratio * factor)

    def draw(rows: Any, scores: Any) -> Any:
        def step(state: Any, inputs: Any) -> Any:
            row, score, (rate, boost) = inputs
            weight = local_weight(_XP, rate, boost, similarity[:, row, None])
            weight = jnp.broadcast_to(weight, state[0].shape[1:])
            return jax.lax.scan(column, weight, (state, score, rho))[1], None

        return jax.lax.scan(step, tuple(state.transpose(2, 1, 0, 3)), (rows, scores, schedule))[0]

    return jnp.stack(jax.vmap(draw)(rows, scores)).transpose(1, 3, 2, 0, 4)


@jax.jit
def _classes(
    chances: Any, similarity: Any, rows: Any, uniforms: Any, schedule: Schedule, rho: Any
) -> Any:
    def step(chances: Any, inputs: Any) -> Any:
        row, uniform, (rate, boost) = inputs
        label = (uniform < chances[row]).astype(float)
        weight = rho * local_weight(_XP, rate, boost, similarity[row])
        return update_class(_XP, chances, weight, chances[row], label), label

    return jax.vmap(lambda *inputs: jax.lax.scan(step, chances, (*inputs, schedule)))(
        rows, uniforms
    )


def resample_densities(*inputs: Any) -> Array:
    """States of shape (draws, places, columns, 3, points) at the end of a schedule.

    The inputs are one state (places, columns, 3, points), the similarity (places, rows), the
    rows (draws, steps), the scores (draws, steps, columns), the schedule and the bandwidths.
    """
    with jax.enable_x64(True):
        return np.asarray(_densities(*inputs))


def resample_classes(*inputs: Any) -> tuple[Array, Array]:
    """The final chances and the labels drawn, from what the numba kernel of this name takes."""
    with jax.enable_x64(True):
        chances, labels = _classes(*inputs)
        return np.asarray(chances), np.asarray(labels)
