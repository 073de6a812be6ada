"""The Gaussian kernel's expectations under a mixture of Normal laws for each row."""

import numpy as np

from pymc_postbayes._numerics.elementary import exp, vectorized


@vectorized
def mixture_scores(
    shares: np.ndarray, means: np.ndarray, sds: np.ndarray, values: np.ndarray
) -> tuple[np.ndarray, ...]:
    """``cross`` and ``own`` by row, then the derivatives of each in the three tables.

    The tables have a column for each component, in units of the bandwidth.
    """
    size, count = shares.shape
    cross, own = np.zeros(size), np.zeros(size)
    cross_shares, own_shares = np.empty((size, count)), np.zeros((size, count))
    cross_means, own_means = np.empty((size, count)), np.zeros((size, count))
    cross_sds, own_sds = np.empty((size, count)), np.zeros((size, count))
    for j in range(count):
        for i in range(size):
            precision, gap = 1.0 / (1.0 + sds[i, j] ** 2), values[i] - means[i, j]
            kernel = np.sqrt(precision) * exp(-0.5 * precision * gap**2)
            term = shares[i, j] * kernel
            cross[i] += term
            cross_shares[i, j], cross_means[i, j] = kernel, term * precision * gap
            cross_sds[i, j] = term * precision * sds[i, j] * (precision * gap**2 - 1.0)
        for k in range(count):
            for i in range(size):
                precision = 1.0 / (1.0 + sds[i, j] ** 2 + sds[i, k] ** 2)
                gap = means[i, k] - means[i, j]
                kernel = shares[i, k] * np.sqrt(precision) * exp(-0.5 * precision * gap**2)
                term = shares[i, j] * kernel
                own[i] += term
                own_shares[i, j] += 2.0 * kernel
                own_means[i, j] += 2.0 * term * precision * gap
                own_sds[i, j] += 2.0 * term * precision * sds[i, j] * (precision * gap**2 - 1.0)
    return cross, own, cross_shares, cross_means, cross_sds, own_shares, own_means, own_sds
