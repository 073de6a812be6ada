"""The quadratic form of the kernel Stein discrepancy, in memory linear in the number of rows.

K is the inverse multiquadric kernel between ``points``, which are in units of the bandwidth.
"""

import numpy as np

from pymc_postbayes._numerics.elementary import vectorized
from pymc_postbayes._numerics.embedding import line_field
from pymc_postbayes._numerics.radial import IMQ, load_block, profile, square_distances

_BLOCK = 256
# Scores whose part outside a basis has this share of their square are taken to lie in it.
_NEGLIGIBLE = 1e-20


@vectorized
def apply_kernel(
    points: np.ndarray, vectors: np.ndarray, divergence: bool
) -> tuple[np.ndarray, np.ndarray]:
    """``K @ vectors``, and if asked, the divergence of that field at the points."""
    size, width = points.shape
    if width == vectors.shape[1] == 1:
        values, slopes = line_field(points.ravel(), points.ravel(), vectors.ravel(), IMQ)
        return values.reshape(size, 1), slopes
    product, divergences = np.zeros(vectors.shape), np.zeros(size)
    block, charges = np.empty((width, _BLOCK)), np.empty((vectors.shape[1], _BLOCK))
    kernels, slopes = np.empty(_BLOCK), np.empty(_BLOCK)
    for start in range(0, size, _BLOCK):
        count = load_block(points, start, block)
        load_block(vectors, start, charges)
        for row in range(size):
            square_distances(points, row, block, kernels, count)
            profile(IMQ, kernels, slopes, count)
            for column in range(vectors.shape[1]):
                total = 0.0
                for i in range(count):
                    total += kernels[i] * charges[column, i]
                product[row, column] += total
            for column in range(width if divergence else 0):
                centre, total = points[row, column], 0.0
                for i in range(count):
                    total += slopes[i] * (centre - block[column, i]) * charges[column, i]
                divergences[row] += total
    return product, divergences


@vectorized
def _apply_in_basis(
    vectors: np.ndarray, bases: np.ndarray, images: np.ndarray, product: np.ndarray
) -> bool:
    """Fill in ``K @ vectors`` from each column's orthonormal basis, if the columns lie in them."""
    size, width = vectors.shape
    rest, image = np.empty(size), np.empty(size)
    for column in range(width):
        whole = 0.0
        for i in range(size):
            rest[i], image[i] = vectors[i, column], 0.0
            whole += rest[i] ** 2
        for k in range(bases.shape[1]):
            coordinate = 0.0
            for i in range(size):
                coordinate += bases[column, k, i] * rest[i]
            for i in range(size):
                rest[i] -= coordinate * bases[column, k, i]
                image[i] += coordinate * images[column, k, i]
        outside = 0.0
        for i in range(size):
            outside += rest[i] ** 2
            product[i, column] = image[i]
        if outside > _NEGLIGIBLE * whole:
            return False
    return True


@vectorized
def quadratic_form(
    vectors: np.ndarray,
    points: np.ndarray,
    offsets: np.ndarray,
    bases: np.ndarray,
    images: np.ndarray,
) -> tuple[float, np.ndarray]:
    """The sum over columns u of ``u @ (K @ u + 2 * offsets)``, and its gradient.

    An exponential family's scores stay in a few directions, ``bases``, whose ``images`` under K
    are known. Any others take the full product.
    """
    product = np.empty(vectors.shape)
    if bases.shape[1] == 0 or not _apply_in_basis(vectors, bases, images, product):
        product = apply_kernel(points, vectors, np.bool_(False))[0]
    total = 0.0
    for i in range(len(vectors)):
        for column in range(vectors.shape[1]):
            total += vectors[i, column] * (product[i, column] + 2.0 * offsets[i, column])
            product[i, column] = 2.0 * (product[i, column] + offsets[i, column])
    return total, product


@vectorized
def stein_rows(
    scores: np.ndarray,
    points: np.ndarray,
    offsets: np.ndarray,
    weights: np.ndarray,
    damping: np.ndarray,
) -> np.ndarray:
    """Each row's weighted sum of the Stein kernel, without the terms that hold no score."""
    vectors = np.empty(scores.shape)
    for i in range(len(scores)):
        for column in range(scores.shape[1]):
            vectors[i, column] = weights[i] * scores[i, column]
    product, rows = apply_kernel(points, vectors, np.bool_(True))
    for i in range(len(scores)):
        rows[i] *= damping[i]
        for column in range(scores.shape[1]):
            rows[i] += scores[i, column] * (product[i, column] + offsets[i, column])
    return rows
