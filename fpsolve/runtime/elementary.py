"""exp and log, right to about one unit in the last place, in a form that a kernel's loop can vectorise.

NumPy's own are vectorised only for AVX-512, and Numba's never. Without these, they would be a fifth of a usual run.
"""

import math
from collections.abc import Callable

import numpy as np

from fpsolve.runtime.arrays import Array, inlined_as_written, kernel
from fpsolve.runtime.passes import in_ranges

_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10  # the first times any exponent is exact
_ROUNDER = 1.5 * 2.0**52  # adding it leaves the nearest integer in the lowest bits
# Coefficients from the top down, in pairs, which halves the chain of products that wait on each other.
_EXP_SERIES = tuple((1 / math.factorial(n), 1 / math.factorial(n + 1)) for n in range(12, 0, -2))
_ATANH_SERIES = tuple((2 / n, 2 / (n + 2)) for n in range(19, 1, -4))
_FRACTION_BITS, _FRACTION, _BIAS = np.uint64(52), np.uint64(2**52 - 1), np.uint64(1023)
_ONE, _ROOT_OF_HALF, _TWO_TO_THE_52 = np.array([1, math.sqrt(0.5), 2.0**52]).view(np.uint64)


@inlined_as_written
def exp(x: float) -> float:
    x = -746.0 if x < -746 else 710.0 if x > 710 else x
    twos = (x * (1 / math.log(2)) + _ROUNDER) - _ROUNDER
    rest = (x - twos * _LN2_HIGH) - twos * _LN2_LOW
    series = 1 + (rest + rest * rest * _polynomial(_EXP_SERIES, rest))
    half = (twos * 0.5 + _ROUNDER) - _ROUNDER  # two factors reach the subnormal numbers and inf
    return series * _two_to_the(half) * _two_to_the(twos - half)


@inlined_as_written
def _polynomial(pairs: tuple[tuple[float, float], ...], x: float) -> float:
    total = 0.0
    for even, odd in pairs:
        total = total * (x * x) + (even + odd * x)
    return total


@inlined_as_written
def _two_to_the(power: float) -> float:
    return np.uint64((np.float64(power + _ROUNDER).view(np.uint64) + _BIAS) << _FRACTION_BITS).view(np.float64)


@inlined_as_written
def log(x: float) -> float:
    """x = 2ᵏ (1 + f), with 1 + f between √½ and √2; and log(1 + f) = 2 atanh s, with s = f / (2 + f)."""
    is_tiny = x < 1e-300
    bits = np.float64(x * 2.0**64 if is_tiny else x).view(np.uint64) + (_ONE - _ROOT_OF_HALF)
    biased = np.uint64(bits >> _FRACTION_BITS | _TWO_TO_THE_52).view(np.float64) - 2.0**52
    k, f = biased - (1023 + 64 if is_tiny else 1023), np.uint64((bits & _FRACTION) + _ROOT_OF_HALF).view(np.float64) - 1
    s = f / (2 + f)
    series = s * s * _polynomial(_ATANH_SERIES, s * s)
    value = k * _LN2_HIGH + (f - (s * (f - series) - k * _LN2_LOW))
    unusual = -math.inf if x == 0 else x if x > 0 else math.nan
    return value if (x > 0) & (x < math.inf) else unusual


def exp_in_place(values: Array) -> Array:
    return _in_place(_exp_of_each, values)


def log_in_place(values: Array) -> Array:
    return _in_place(_log_of_each, values)


def _in_place(function: Callable[[Array], None], values: Array) -> Array:
    assert values.flags.forc  # or else `flat` would be a copy
    flat = values.ravel("K")
    in_ranges(lambda part: function(flat[part]), len(flat))
    return values


@kernel
def _exp_of_each(values: Array) -> None:
    for i in range(len(values)):
        values[i] = exp(values[i])


@kernel
def _log_of_each(values: Array) -> None:
    for i in range(len(values)):
        values[i] = log(values[i])
