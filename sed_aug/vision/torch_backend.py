"""Bokeh in plain torch: the definition, for any device and for gradients."""

import math

import torch
from torch import Tensor

from sed_aug.vision.lens import DIRECTIONS, FARTHEST_FOCUS, SMALLEST_BLUR, SMALLEST_SPAN, Lens

EACH_MAP = (2, 3)


def blur(images: Tensor, depth: Tensor | None, lens: Lens) -> Tensor:
    count, _, height, width = images.shape
    if depth is None:
        sizes = images.new_ones((count, 1, height, width), dtype=torch.float32)
    else:
        sizes = blur_sizes(depth.expand(count, height, width)[:, None], lens).float()
    radius = lens.radius.view(count, 1, 1, 1)
    white = 255 if images.dtype == torch.uint8 else 1

    colours = images.to(lens.precision).clamp(0, white) * (lens.gain / white)
    raised = _power(colours, lens.lightness_factor)
    first = _average_along(DIRECTIONS[0], raised, sizes, radius, lens.num_samples)
    second = _average_along(DIRECTIONS[1], first, sizes, radius, lens.num_samples)
    third = _average_along(DIRECTIONS[2], second, sizes, radius, lens.num_samples)
    mean = (second + third) / 2

    lowered = mean.clamp_min(lens.darkest) ** (1 / lens.lightness_factor) * (white / lens.gain)
    lowered = lowered.clamp_max(white)
    if images.dtype == torch.uint8:
        lowered = lowered.round()
    has_taps_elsewhere = sizes * radius.float() > 0.5
    return torch.where(has_taps_elsewhere & (mean > lens.darkest), lowered.to(images.dtype), images)


def blur_sizes(depth: Tensor, lens: Lens) -> Tensor:
    """From 0 where a (B, 1, H, W) map is sharp to 1 where it is most blurred."""
    depth = depth.to(lens.radius.dtype)
    known = depth.isfinite()
    lowest = depth.where(known, math.inf).amin(EACH_MAP, keepdim=True).nan_to_num(posinf=0)
    depth = depth.where(known, lowest)
    if lens.focal_plane is not None:
        highest = depth.amax(EACH_MAP, keepdim=True)
        extent = highest - lowest
        focus = lens.focal_plane.view(-1, 1, 1, 1)
        if lens.relative_focus:
            focus = lowest + focus * extent
        focus = focus.clamp(lowest - FARTHEST_FOCUS * extent, highest + FARTHEST_FOCUS * extent)
        depth = highest - (depth - focus).abs()

    # Dividing first changes no result, and keeps the power from overflowing.
    largest = depth.detach().abs().amax(EACH_MAP, keepdim=True)
    curve = depth.sign() * _power(depth.abs() / largest.where(largest > 0, 1), lens.depth_factor)
    top = curve.amax(EACH_MAP, keepdim=True)
    span = top - curve.amin(EACH_MAP, keepdim=True)
    sizes = (top - curve) / span.where(span > SMALLEST_SPAN, math.inf)
    return sizes.where(sizes > SMALLEST_BLUR, 0)


def _power(values: Tensor, exponent: float) -> Tensor:
    """Of values from 0 up, with a finite gradient at 0."""
    if exponent >= 1:
        return values**exponent
    return (values.where(values > 0, 1) ** exponent).where(values > 0, 0)


def _average_along(
    direction: tuple[float, float], colours: Tensor, sizes: Tensor, radius: Tensor, num_samples: int
) -> Tensor:
    height, width = colours.shape[2:]
    pixels = torch.cat([colours * sizes, sizes.to(colours.dtype)], dim=1)
    rows = torch.arange(height, device=colours.device)[:, None]
    columns = torch.arange(width, device=colours.device)
    half = num_samples // 2
    sums = torch.zeros_like(pixels)
    for step in range(-half, num_samples - half):
        dx, dy = (
            (sizes.detach() * (unit * radius / max(half, 1) * step).float()).round().long()
            for unit in direction
        )
        x, y = columns + dx, rows + dy
        inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
        index = (y * width + x).where(inside, 0).expand_as(pixels)
        taps = pixels.flatten(2).gather(2, index.flatten(2)).view_as(pixels)
        sums = sums + taps.where(inside, 0)
    weights = sums[:, -1:]
    return torch.where(weights > 0, sums[:, :-1] / weights.where(weights > 0, 1), colours)
