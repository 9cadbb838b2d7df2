"""Vector arithmetic that numba does not produce by itself: adding whole pixels, and powers."""

from typing import Any

from llvmlite import ir  # type: ignore[import-untyped]
from numba import extending, types
from numpy import float32

from sed_aug.kernels.jit import kernel
from sed_aug.kernels.simd import SMALLEST_NORMAL, exp2, log2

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
        exponent = log2(value) * float32(power)
        in_range = (value >= float32(SMALLEST_NORMAL)) & (exponent > float32(-125))
        values[x] = exp2(exponent) if in_range else float32(0)
