"""Batch normalisation, ReLU and max pooling of padded clips as one step, for training on a CPU.

As separate layers they take longer than the convolutions between them, because each writes the
whole image, and the valid frames must be copied out and back. The arrays here are (B, T, F, C).
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sed_aug.arguments import ceil_div
from sed_aug.kernels.jit import kernel
from sed_aug.kernels.simd import select
from sed_aug.kernels.threads import run_in_threads, split_evenly
from sed_aug.torch_compat import is_compiling


def can_fuse(images: Tensor, norm: nn.Module) -> bool:
    """Return whether `normalise_and_pool` can stand in for `norm` on these images."""
    # A SyncBatchNorm needs the other ranks.
    if is_compiling() or torch.jit.is_tracing() or type(norm) is not nn.BatchNorm2d:
        return False
    has_hooks = norm._forward_hooks or norm._forward_pre_hooks
    is_plain = norm.affine and norm.track_running_stats and norm.momentum is not None
    is_training_on_cpu = norm.training and images.is_cpu and images.dtype == torch.float32
    return is_training_on_cpu and is_plain and not has_hooks


def normalise_and_pool(
    images: Tensor, lengths: Tensor, norm: nn.Module, pool: tuple[int, int]
) -> Tensor:
    """Normalise the valid frames of (B, C, T, F), update `norm`, and pool with `ceil_mode`."""
    pixels = images.permute(0, 2, 3, 1).contiguous()
    lengths = lengths.long().contiguous()
    return _NormPool.apply(pixels, norm.weight, norm.bias, lengths, norm, pool).permute(0, 3, 1, 2)


class _NormPool(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any,
        pixels: Tensor,
        weight: Tensor,
        bias: Tensor,
        lengths: Tensor,
        norm: Any,
        pool: tuple[int, int],
    ) -> Tensor:
        clips, frames, bands, channels = pixels.shape
        count = int(lengths.sum()) * bands
        mean, square = _sum_products(pixels, pixels, lengths) / count
        variance = (square - mean.square()).clamp(min=0)
        norm.running_mean.lerp_(mean.float(), norm.momentum)
        norm.running_var.lerp_((variance * count / max(count - 1, 1)).float(), norm.momentum)
        norm.num_batches_tracked += 1

        inverse_std = (variance + norm.eps).rsqrt()
        scale = weight * inverse_std
        shape = clips, ceil_div(frames, pool[0]), ceil_div(bands, pool[1]), channels
        pooled, chosen = pixels.new_empty(shape), pixels.new_empty(shape)
        winners = pixels.new_empty(shape, dtype=torch.int32)
        affine = torch.stack([scale, bias - mean * scale]).float()
        _run(_pool, (pixels, lengths, pooled, chosen, winners), affine.numpy(), *pool)
        context.save_for_backward(pixels, lengths, pooled, chosen, winners)
        context.pool, context.statistics = pool, (count, mean, inverse_std, scale)
        return pooled

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        pixels, lengths, pooled, chosen, winners = context.saved_tensors
        count, mean, inverse_std, scale = context.statistics
        passed = torch.ops.aten.threshold_backward(gradient.contiguous(), pooled, 0)
        of_bias, products = _sum_products(passed, chosen, ceil_div(lengths, context.pool[0]))
        of_weight = (products - mean * of_bias) * inverse_std
        # Through the mean and the variance, each pixel gets a gradient that is linear in its value.
        slope = -scale * inverse_std * of_weight / count
        offset = -scale * of_bias / count - slope * mean
        of_pixels = torch.empty_like(pixels)
        factors = torch.stack([scale, slope, offset]).float().numpy()
        _run(_unpool, (pixels, lengths, passed, winners, of_pixels), factors, *context.pool)
        return of_pixels, of_weight.float(), of_bias.float(), None, None, None


def _sum_products(values: Tensor, others: Tensor, lengths: Tensor) -> Tensor:
    """Return each channel's sums (2, C) of `values` and `values * others` over the valid frames."""
    clips, _, bands, channels = values.shape
    sums = torch.zeros(clips, 2, bands, channels, dtype=torch.float64)
    _run(_add_frames, (values.flatten(2), others.flatten(2), lengths, sums.flatten(2)))
    return sums.sum((0, 2))


def _run(function: Callable[..., None], per_clip: tuple[Tensor, ...], *shared: Any) -> None:
    arrays = [tensor.detach().numpy() for tensor in per_clip]
    run_in_threads(
        lambda clips: function(*(each[clips.start : clips.stop] for each in arrays), *shared),
        split_evenly(len(arrays[0]), torch.get_num_threads()),
    )


@kernel
def _add_frames(values: Any, others: Any, lengths: Any, sums: Any) -> None:
    for clip in range(len(values)):
        totals, products = sums[clip, 0], sums[clip, 1]
        for frame in range(lengths[clip]):
            for index in range(len(totals)):
                value = np.float64(values[clip, frame, index])
                totals[index] += value
                products[index] += value * others[clip, frame, index]


@kernel
def _pool(
    pixels: Any,
    lengths: Any,
    pooled: Any,
    chosen: Any,
    winners: Any,
    affine: Any,
    time_pool: int,
    band_pool: int,
) -> None:
    """Write each window's result, the pixel that gives it, and that pixel's place in the window.

    The largest pixel wins, or the smallest in a channel with a negative scale. So only the winner
    has to be normalised.
    """
    zero, signs = np.float32(0), np.copysign(np.float32(1), affine[0])
    for clip in range(len(pixels)):
        rows = (lengths[clip] + time_pool - 1) // time_pool
        pooled[clip, rows:] = 0
        for row in range(rows):
            best, winner, first = chosen[clip, row], winners[clip, row], row * time_pool
            best.reshape(-1)[:], winner.reshape(-1)[:] = -np.inf, 0
            for frame in range(first, min(first + time_pool, lengths[clip])):
                for band in range(pixels.shape[2]):
                    column = band // band_pool
                    place = np.int32((frame - first) * band_pool + band % band_pool)
                    for channel in range(len(signs)):
                        at = column, channel
                        value, earlier = (
                            pixels[clip, frame, band, channel] * signs[channel],
                            best[at],
                        )
                        # Places rise, and a maximum is vectorised where an `if` is not.
                        winner[at] = max(winner[at], select(value > earlier, place, np.int32(0)))
                        best[at] = max(earlier, value)
            for column in range(len(best)):
                for channel in range(len(signs)):
                    pixel = best[column, channel] * signs[channel]
                    value = pixel * affine[0, channel] + affine[1, channel]
                    best[column, channel] = pixel
                    pooled[clip, row, column, channel] = select(value <= 0, zero, value)


@kernel
def _unpool(
    pixels: Any,
    lengths: Any,
    gradient: Any,
    winners: Any,
    out: Any,
    factors: Any,
    time_pool: int,
    band_pool: int,
) -> None:
    for clip in range(len(pixels)):
        out[clip, lengths[clip] :] = 0
        for frame in range(lengths[clip]):
            row = frame // time_pool
            for band in range(pixels.shape[2]):
                column = band // band_pool
                place = np.int32(frame % time_pool * band_pool + band % band_pool)
                for channel in range(pixels.shape[3]):
                    at = clip, row, column, channel
                    direct = select(winners[at] == place, gradient[at], np.float32(0))
                    out[clip, frame, band, channel] = (
                        direct * factors[0, channel]
                        + pixels[clip, frame, band, channel] * factors[1, channel]
                        + factors[2, channel]
                    )
