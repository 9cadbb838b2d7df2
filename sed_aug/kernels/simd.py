"""float32 logarithms and powers that vectorise; the C library takes one value at a time."""

import math
from typing import Any

import numpy as np
from numpy import float32, int32

from sed_aug.kernels.jit import inner

LN2 = math.log(2)
BITS_OF_ROOT_HALF = 0x3F3504F3
SMALLEST_NORMAL = 2.0**-126


@inner
def log2(value: Any) -> Any:
    """For finite values from `SMALLEST_NORMAL` up; others, NaN too, give some finite number."""
    # Splits off a power of two, leaving m near 1, and sums ln m = 2 atanh((m - 1) / (m + 1)).
    bits = float32(value).view(int32)
    whole = int32(int32(bits - BITS_OF_ROOT_HALF) >> 23)
    near_one = int32(bits - (whole << 23)).view(float32)
    ratio = (near_one - float32(1)) / (near_one + float32(1))
    square = ratio * ratio
    series = float32(1 / 3) + square * (float32(1 / 5) + square * float32(1 / 7))
    return float32(whole) + float32(2 / LN2) * ratio * (float32(1) + square * series)


@inner
def exp2(exponent: Any) -> Any:
    """For float32 exponents from -125 to 127; others wrap around."""
    # Taylor's series for the fraction; the whole part is added to the result's exponent bits.
    whole = np.rint(exponent)
    rest = (exponent - whole) * float32(LN2)
    series = float32(1)
    for order in range(7, 0, -1):
        series = float32(1) + series * rest * float32(1 / order)
    return int32(float32(series).view(int32) + (int32(whole) << 23)).view(float32)
