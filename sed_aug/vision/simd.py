"""Vector arithmetic that numba does not produce by itself: adding whole pixels, and powers."""

import math
from typing import Any

import numpy as np
from llvmlite import ir  # type: ignore[import-untyped]
from numba import extending, types
from numpy import float32, int32

from sed_aug.kernels.jit import kernel

LN2 = math.log(2)
BITS_OF_ROOT_HALF = 0x3F3504F3
SMALLEST_NORMAL = 2.0**-126

intrinsic: Any = extending.intrinsic  # its stubs count the typing context as an argument


@intrinsic
def add_two_pixels(_: Any, sums: Any, index: Any, pixels: Any, first: Any, second: Any) -> Any:
    """`sums[index] += pixels[first] + pixels[second]`, for contiguous arrays of shape (N, 4)."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pixel = ir.VectorType(context.get_data_type(sums.dtype), 4)
        align = sums.dtype.bitwidth // 8

        def address(array: int, row: int) -> Any:
            data = context.make_array(signature.args[array])(context, builder, values[array]).data
            offset = context.cast(builder, values[row], signature.args[row], types.intp)
            return builder.gep(builder.bitcast(data, pixel.as_pointer()), [offset])

        target = address(0, 1)
        pair = builder.fadd(*(builder.load(address(2, row), align=align) for row in (3, 4)))
        builder.store(builder.fadd(builder.load(target, align=align), pair), target, align=align)
        return context.get_dummy_value()

    return types.void(sums, index, pixels, first, second), generate


@kernel
def power_in_place(values: Any, power: float) -> None:
    """Raises values to a power above 0. Those that are not above 0 become 0.

    The C library takes one value at a time, so float32 goes through series that vectorise.
    """
    if values.itemsize == 8:
        for x in range(len(values)):
            values[x] = values[x] ** power if values[x] > 0 else 0
        return
    for x in range(len(values)):
        value = float32(values[x])
        exponent = _log2(value) * float32(power)
        in_range = (value >= float32(SMALLEST_NORMAL)) & (exponent > float32(-125))
        values[x] = _exp2(exponent) if in_range else float32(0)


@kernel
def _log2(value: Any) -> Any:
    """Splits off a power of two, leaving m near 1, and sums ln m = 2 atanh((m - 1) / (m + 1))."""
    bits = float32(value).view(int32)
    whole = int32(int32(bits - BITS_OF_ROOT_HALF) >> 23)
    near_one = int32(bits - (whole << 23)).view(float32)
    ratio = (near_one - float32(1)) / (near_one + float32(1))
    square = ratio * ratio
    series = float32(1 / 3) + square * (float32(1 / 5) + square * float32(1 / 7))
    return float32(whole) + float32(2 / LN2) * ratio * (float32(1) + square * series)


@kernel
def _exp2(exponent: Any) -> Any:
    """Taylor's series for the fraction; the whole part is added to the result's exponent bits."""
    whole = np.rint(exponent)
    rest = (exponent - whole) * float32(LN2)
    series = float32(1)
    for order in range(7, 0, -1):
        series = float32(1) + series * rest * float32(1 / order)
    return int32(float32(series).view(int32) + (int32(whole) << 23)).view(float32)
