"""Discrete Fourier transforms over the last axes. Complex values are (real, imag) pairs."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from sed_aug import arguments
from sed_aug.ops.convert import as_complex, as_float, as_pair, widen


def fft(x: Any) -> tuple[Tensor, Tensor]:
    """The transform of a (real, imag) pair along its last axis."""
    return _complex_to_complex(torch.fft.fft, x, axes=1)


def ifft(x: Any) -> tuple[Tensor, Tensor]:
    """The inverse of `fft`."""
    return _complex_to_complex(torch.fft.ifft, x, axes=1)


def fft2(x: Any) -> tuple[Tensor, Tensor]:
    """The transform of a (real, imag) pair along its last two axes."""
    return _complex_to_complex(torch.fft.fft2, x, axes=2)


def ifft2(x: Any) -> tuple[Tensor, Tensor]:
    """The inverse of `fft2`."""
    return _complex_to_complex(torch.fft.ifft2, x, axes=2)


def rfft(x: Any, fft_length: int | None = None) -> tuple[Tensor, Tensor]:
    """The `fft_length // 2 + 1` bins of real `x`, which is cut or zero-padded to `fft_length`."""
    x = as_float("x", x, min_ndim=1)
    length = _fft_length(fft_length, x.shape[-1], x)
    return as_pair(_transform(torch.fft.rfft, widen(x), axes=1, n=length), x.dtype)


def irfft(x: Any, fft_length: int | None = None) -> Tensor:
    """The inverse of `rfft`: `fft_length` samples, by default 2 * (bins - 1)."""
    spectrum, dtype = as_complex("x", x, min_ndim=1)
    length = _fft_length(fft_length, 2 * (spectrum.shape[-1] - 1), spectrum)
    return _transform(torch.fft.irfft, spectrum, axes=1, n=length).to(dtype)


def _fft_length(given: int | None, default: int, x: Tensor) -> int:
    if given is not None:
        return arguments.integer("fft_length", given, low=1)
    if default < 1:
        raise ValueError(f"x of shape {tuple(x.shape)} is too short to go without an fft_length")
    return default


def _complex_to_complex(
    function: Callable[..., Tensor], x: Any, axes: int
) -> tuple[Tensor, Tensor]:
    values, dtype = as_complex("x", x, min_ndim=axes)
    if 0 in values.shape[-axes:]:
        raise ValueError(f"x has nothing to transform, got shape {tuple(values.shape)}")
    return as_pair(_transform(function, values, axes), dtype)


def _transform(function: Callable[..., Tensor], x: Tensor, axes: int, **options: int) -> Tensor:
    leading = x.shape[:-axes]
    if 0 not in leading:
        return function(x, **options)
    # The FFT libraries refuse an empty batch, so they get one row, which is dropped again.
    result = function(F.pad(x.flatten(0, -axes - 1), (0, 0) * axes + (0, 1)), **options)
    return result[:0].reshape(*leading, *result.shape[1:])
