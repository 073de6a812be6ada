"""Elementary functions that LLVM can vectorise, and the compiler options that let it."""

import math

import numba
import numpy as np

# Sums may be reordered, which vectorises them. NaN and infinity keep their meaning.
_FLAGS = {"reassoc", "contract", "arcp", "nsz"}
vectorized = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath=_FLAGS)
inlined = numba.njit(cache=True, error_model="numpy", fastmath=_FLAGS, forceinline=True)

_TAYLOR = tuple(1.0 / math.factorial(k) for k in range(12, -1, -1))
_ODD = tuple(1.0 / k for k in range(27, 0, -2))
_SINE = tuple(1.0 / math.factorial(k) for k in range(17, 0, -2))
_COSINE = tuple(1.0 / math.factorial(k) for k in range(18, -1, -2))
_LOG_2 = math.log(2.0)


@inlined
def exp(x: float) -> float:
    """The exponential, within 1e-13 relative; zero below -708, and held at exp(709) above.

    A call to the C library's ``exp`` keeps a loop scalar; this one is plain arithmetic.
    """
    held = x if x > -708.0 else -708.0
    held = held if held < 709.0 else 709.0
    power = np.floor(held * (1.0 / _LOG_2) + 0.5)
    rest = held - power * _LOG_2
    series = _horner(_TAYLOR, rest)
    value = series * np.int64((np.int64(np.int32(power)) + 1023) << 52).view(np.float64)
    return value if x > -708.0 else (0.0 if x <= -708.0 else x)


@inlined
def _horner(coefficients: tuple[float, ...], x: float) -> float:
    total = 0.0
    for coefficient in coefficients:
        total = total * x + coefficient
    return total


@inlined
def log1p(x: float) -> float:
    """log(1 + x) for finite x above -1."""
    bits = np.float64(1.0 + x).view(np.int64)
    power = (bits - 0x3FE6A09E667F3BCD) >> 52  # leaves a factor between sqrt(1/2) and sqrt(2)
    rest = x if power == 0 else np.int64(bits - (power << 52)).view(np.float64) - 1.0
    ratio = rest / (2.0 + rest)
    return np.int32(power) * _LOG_2 + 2.0 * ratio * _horner(_ODD, ratio * ratio)


@inlined
def arctan2(y: float, x: float) -> float:
    """The angle of a finite point other than the origin, within 1e-12."""
    steep = abs(y) > abs(x)
    short, long = (abs(x), abs(y)) if steep else (abs(y), abs(x))
    turned = short > 0.41421356 * long
    ratio = (short - long if turned else short) / (short + long if turned else long)
    angle = ratio * _horner(_ODD, -ratio * ratio) + (0.25 * np.pi if turned else 0.0)
    angle = 0.5 * np.pi - angle if steep else angle
    angle = np.pi - angle if x < 0.0 else angle
    return -angle if y < 0.0 else angle


@inlined
def sincos(x: float) -> tuple[float, float]:
    """The sine and cosine, within 1e-13 for moderate x."""
    half = 0.5 * x - np.pi * np.floor(x * (0.5 / np.pi) + 0.5)
    sine, cosine = half * _horner(_SINE, -half * half), _horner(_COSINE, -half * half)
    return 2.0 * sine * cosine, 1.0 - 2.0 * sine * sine
