"""Logarithms and powers of vectors."""

import math

import numpy as np

from polyad.kernels.compiling import inlined
from polyad.kernels.vector import Vector, rounded, split_exponent, where, with_exponent

LOG_TWO = math.log(2)
# The head has so few bits that its whole multiples are exact.
_LOG_TWO_HEAD, _LOG_TWO_TAIL = 355 / 512, -2.1219444005469058e-4
_SMALLEST = float(np.finfo(np.float64).tiny)
_LARGEST = float(np.finfo(np.float64).max)


@inlined
def logarithm(value: Vector) -> Vector:
    """log(value) to double precision; -inf for zero, NaN and infinity."""
    fraction, exponent = split_exponent(value)
    # log f = 2 atanh(s), and s * s < 0.03, so ten terms of the series reach 1e-16.
    s = (fraction - 1.0) / (fraction + 1.0)
    z = s * s
    zz = z * z
    even = 2.0 + zz * (2 / 5 + zz * (2 / 9 + zz * (2 / 13 + zz * (2 / 17))))
    odd = 2 / 3 + zz * (2 / 7 + zz * (2 / 11 + zz * (2 / 15 + zz * (2 / 19))))
    result = exponent * LOG_TWO + s * (even + z * odd)
    return where((value >= _SMALLEST) & (value < _LARGEST), result, -np.inf)


@inlined
def split_exponential(value: Vector) -> tuple[Vector, Vector]:
    """(p, s) to double precision, with s a power of two and exp(value) = (1 + p) s.

    exp(value) - 1 is then p s + (s - 1), without cancellation. The result must be a normal number.
    """
    exponent = rounded(value * (1 / LOG_TWO))
    t = (value - exponent * _LOG_TWO_HEAD) - exponent * _LOG_TWO_TAIL
    z = t * t
    even = 1 / 2 + z * (
        1 / 24 + z * (1 / 720 + z * (1 / 40320 + z * (1 / 3628800 + z * (1 / 479001600))))
    )
    odd = 1 / 6 + z * (1 / 120 + z * (1 / 5040 + z * (1 / 362880 + z * (1 / 39916800))))
    return t + z * (even + t * odd), with_exponent(0.0 * t + 1.0, exponent)


@inlined
def quick_logarithm(value: Vector) -> Vector:
    """log(value) to single precision, for positive, normal numbers."""
    fraction, exponent = split_exponent(value)
    s = (fraction - 1.0) / (fraction + 1.0)
    z = s * s
    return exponent * LOG_TWO + s * (2.0 + z * (2 / 3 + z * (2 / 5 + z * (2 / 7))))


@inlined
def quick_log_one_plus(value: Vector) -> Vector:
    """log(1 + value), as exact for tiny values as for large ones."""
    rounded_sum = 1.0 + value
    return quick_logarithm(rounded_sum) + (value - (rounded_sum - 1.0)) / rounded_sum


@inlined
def quick_exponential(value: Vector) -> Vector:
    """exp(value) to single precision, for values between -80 and 80."""
    exponent = rounded(value * (1 / LOG_TWO))
    t = value - exponent * LOG_TWO
    series = 1.0 + t * (
        1.0 + t * (1 / 2 + t * (1 / 6 + t * (1 / 24 + t * (1 / 120 + t * (1 / 720)))))
    )
    return with_exponent(series, exponent)
