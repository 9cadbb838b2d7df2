"""The types and memory layouts that the kernels read."""

import torch
from torch import Tensor


def kernel_images(images: Tensor) -> Tensor:
    """(B, C, H, W) as uint8, float32 or float64, and contiguous with channels first or last."""
    if images.dtype not in (torch.uint8, torch.float64):
        images = images.float()
    if images.is_contiguous(memory_format=torch.channels_last):
        return images
    return images.contiguous()


def kernel_depth(depth: Tensor) -> Tensor:
    """Contiguous, in the smaller of float32 and float64 that keeps its values apart."""
    wide = depth.dtype.itemsize >= 4 and depth.dtype != torch.float32
    return depth.to(torch.float64 if wide else torch.float32).contiguous()


def channel_and_pixel_strides(images: Tensor) -> tuple[int, int]:
    """Of what `kernel_images` returns. torch's own strides are arbitrary along a size of 1."""
    _, channels, height, width = images.shape
    return (height * width, 1) if images.is_contiguous() else (1, channels)
