"""The standard Normal's CDF and quantile function, as arithmetic that LLVM can vectorise.

A probability travels as its two tails, ``(u, 1 - u)``, so that neither end loses digits. The
polynomials are interpolated from SciPy's functions on import.
"""

import math
from collections.abc import Callable

import numba
import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
from scipy import special

from pymc_postbayes._numerics import elementary

inlined = numba.njit(
    forceinline=True, error_model="numpy", fastmath={"reassoc", "contract", "arcp", "nsz"}
)

SMALLEST = 1e-100  # tail probabilities are held above this, 21.3 sds out


def _interpolate(function: Callable, low: float, high: float, degree: int) -> tuple[float, ...]:
    series = Chebyshev.interpolate(function, degree, [low, high])
    return tuple(series.convert(kind=Polynomial).coef[::-1].tolist())


_TAIL = _interpolate(lambda t: special.erfcx((4 / t - 4) / math.sqrt(2)) / (2 * t), 4 / 42, 1, 11)
_GAP = _interpolate(
    lambda t: 1 / t - 3 + special.ndtri_exp(-((1 / t - 3) ** 2) / 2), 1 / 24.5, 1 / 4.177, 13
)
_ATANH = tuple(2 / k for k in range(11, 0, -2))
_ROOT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
_LOG_2 = math.log(2)

exp = inlined(elementary.exp.py_func)


@inlined
def minimum(a: float, b: float) -> float:
    return a if a < b else b


@inlined
def maximum(a: float, b: float) -> float:
    return a if a > b else b


@inlined
def _horner(coefficients: tuple[float, ...], x: float) -> float:
    """Take an even number of coefficients in pairs, which halves the chain of dependencies."""
    total, square = coefficients[0] * x + coefficients[1], x * x
    for k in range(2, len(coefficients), 2):
        total = total * square + (coefficients[k] * x + coefficients[k + 1])
    return total


@inlined
def log(x: float) -> float:
    """The logarithm of a positive, normal number, within 1e-10."""
    bits = np.float64(x).view(np.int64)
    power = (bits - _ROOT_HALF_BITS) >> 52
    mantissa = np.int64(bits - (power << 52)).view(np.float64)
    ratio = (mantissa - 1) / (mantissa + 1)
    return np.int32(power) * _LOG_2 + ratio * _horner(_ATANH, ratio * ratio)


@inlined
def tails(score: float) -> tuple[float, float]:
    """The chances of falling below and above ``score``, each within 1e-8 relative."""
    t = 4 / (4 + abs(score))
    small = exp(-0.5 * score * score) * t * _horner(_TAIL, t)
    return (small if score < 0 else 1 - small), (1 - small if score < 0 else small)


@inlined
def probit(lower: float, upper: float) -> float:
    """The score with these two tails, within 1e-7."""
    root = math.sqrt(-2 * log(maximum(minimum(lower, upper), SMALLEST)))
    size = root - _horner(_GAP, 1 / (root + 3))
    return -size if lower < upper else size
