"""The Gaussian kernel's expectations from a characteristic function, (1 + scale z)^(-shape).

With z = -iw that is the gamma law. With z = 1 - exp(iw) it is the negative binomial, and at
scale -p and shape -n the binomial. The midpoint rule in w is exact but for copies of the law one
period away, so each row takes a period that clears its own support: some tens of nodes, and an
error near 1e-7.
"""

import numpy as np

from pymc_postbayes._numerics.elementary import arctan2, exp, log1p, sincos, vectorized

# The kernel and its transform are below 1e-7 from this many sds on.
_REACH = 5.7
# Rows that need more are thousands of bandwidths wide, and add next to nothing.
_MOST_NODES = 4096


@vectorized
def _plan(
    shape: float, scale: float, value: float, bandwidth: float, discrete: bool
) -> tuple[float, int, bool]:
    """The step in w, the number of nodes, and whether the value is within reach of the law."""
    mean, growth = shape * scale, scale * (1.0 + scale) if discrete else scale * scale
    margin = 6.0 * np.sqrt(shape * growth) + 8.0 * discrete
    low, high = max(mean - margin, 0.0), mean + margin + 14.0 * max(scale, 0.0)
    reach = _REACH * bandwidth
    near = low - reach < value < high + reach
    period = (max(high, value) - min(low, value) if near else high - low) + reach

    # Beyond ``top`` the kernel's transform, or the law's, is negligible.
    top = min(_REACH / bandwidth, np.pi if discrete else np.inf)
    square = np.expm1(min(34.0 / shape, 600.0)) / growth
    if 0.0 < square < (4.0 if discrete else np.inf):
        top = min(top, 2.0 * np.arcsin(0.5 * np.sqrt(square)) if discrete else np.sqrt(square))
    # Whole vectors of nodes cost no more than ragged ones.
    count = min(8.0 * np.ceil(period * top / (16.0 * np.pi)), _MOST_NODES)
    half = np.floor(count * (np.pi / top) + 1e-6) if discrete else count * np.pi / top
    return np.pi / half, int(count), near and value - low < 2.0 * half


@vectorized
def _nodes(step: float, count: int, bandwidth: float, discrete: bool, nodes: np.ndarray) -> None:
    """Fill in z's real part, its imaginary part, and the kernel's transform times the step."""
    height = bandwidth * np.sqrt(2.0 / np.pi) * step
    for j in range(count):
        w = (j + 0.5) * step
        nodes[0, j], nodes[1, j] = 0.0, -w
        nodes[2, j] = height * exp(-0.5 * (bandwidth * w) ** 2)
    if not discrete:
        return
    for j in range(count):
        sine, cosine = sincos(0.5 * (j + 0.5) * step)
        nodes[0, j], nodes[1, j] = 2.0 * sine * sine, -2.0 * sine * cosine
    # On the integers the transform wraps around.
    for turn in range(1, int(_REACH / (np.pi * bandwidth)) + 1):
        centre = np.pi * (turn + 1 if turn % 2 else -turn)
        for j in range(count):
            nodes[2, j] += height * exp(-0.5 * (bandwidth * ((j + 0.5) * step - centre)) ** 2)
    # A mass at zero can be taken out again only if its kernel with itself is exactly one.
    total = 0.0
    for j in range(count):
        total += nodes[2, j]
    for j in range(count if abs(total - 1.0) < 1e-6 else 0):
        nodes[2, j] /= total


@vectorized
def fourier_scores(
    shapes: np.ndarray, scales: np.ndarray, values: np.ndarray, bandwidth: float, discrete: bool
) -> tuple[np.ndarray, ...]:
    """``cross`` and ``own`` by row, then the derivatives of each in the shape and the scale."""
    size = values.size
    cross, cross_shape, cross_scale = np.zeros(size), np.zeros(size), np.zeros(size)
    own, own_shape, own_scale = np.zeros(size), np.zeros(size), np.zeros(size)
    nodes = np.empty((3, _MOST_NODES))
    if discrete:  # any narrower kernel is the same on the integers
        bandwidth = max(bandwidth, 0.15)
    for i in range(size):
        shape, scale, value = shapes[i], scales[i], values[i]
        if not (shape * scale >= 0.0 and -1.0 <= scale < 1e100 and abs(shape) < 1e100):
            cross[i] = own[i] = np.nan
            continue
        step, count, near = _plan(shape, scale, value, bandwidth, discrete)
        _nodes(step, count, bandwidth, discrete, nodes)
        c = c_shape = c_scale = o = o_shape = o_scale = 0.0
        for j in range(count):
            real, imaginary, weight = nodes[0, j], nodes[1, j], nodes[2, j]
            square = real * real + imaginary * imaginary
            excess = scale * (2.0 * real + scale * square)  # |1 + scale z|^2 - 1
            log_size, angle = 0.5 * log1p(excess), arctan2(scale * imaginary, 1.0 + scale * real)
            inverse = shape / (1.0 + excess)
            d_size, d_angle = (real + scale * square) * inverse, imaginary * inverse
            modulus = exp(-shape * log_size)
            sine, cosine = sincos(shape * angle + (j + 0.5) * step * value)
            weight *= modulus
            c += weight * cosine
            c_shape -= weight * (log_size * cosine + angle * sine)
            c_scale -= weight * (d_size * cosine + d_angle * sine)
            o += weight * modulus
            o_shape -= weight * modulus * log_size
            o_scale -= weight * modulus * d_size
        own[i], own_shape[i], own_scale[i] = o, 2.0 * o_shape, 2.0 * o_scale
        if near:
            cross[i], cross_shape[i], cross_scale[i] = c, c_shape, c_scale
    return cross, own, cross_shape, cross_scale, own_shape, own_scale
