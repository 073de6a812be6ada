"""Elementary functions that LLVM can vectorise, and the compiler options that let it."""

import math

import numba
import numpy as np

# Sums may be reordered, which vectorises them. NaN and infinity keep their meaning.
_FLAGS = {"reassoc", "contract", "arcp", "nsz"}
vectorized = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath=_FLAGS)

_TAYLOR = tuple(1.0 / math.factorial(k) for k in range(12, -1, -1))
_LOG_2 = math.log(2.0)


@vectorized
def exp(x: float) -> float:
    """The exponential, within 1e-13 relative; zero below -708, and held at exp(709) above.

    A call to the C library's ``exp`` keeps a loop scalar; this one is plain arithmetic.
    """
    held = x if x > -708.0 else -708.0
    held = held if held < 709.0 else 709.0
    power = np.floor(held * (1.0 / _LOG_2) + 0.5)
    rest = held - power * _LOG_2
    series = 0.0
    for coefficient in _TAYLOR:
        series = series * rest + coefficient
    value = series * np.int64((np.int64(np.int32(power)) + 1023) << 52).view(np.float64)
    return value if x > -708.0 else (0.0 if x <= -708.0 else x)
