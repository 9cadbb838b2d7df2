"""The blur as it is defined, pixel by pixel, in logarithms so that nothing underflows."""

import math

import numpy as np


def blur_sizes(depth, depth_factor, focal_plane):
    depth = np.array(depth, dtype=np.float64)
    depth[~np.isfinite(depth)] = depth[np.isfinite(depth)].min()
    if focal_plane is not None:
        depth = depth.max() - abs(depth - focal_plane)
    depth = np.sign(depth) * abs(depth) ** depth_factor
    return 1 - (depth - depth.min()) / (depth.max() - depth.min())


def one_pass(logs, sizes, unit_x, unit_y, num_samples, radius):
    height, width = sizes.shape
    half = num_samples // 2
    out = logs.copy()
    for y, x in np.ndindex(height, width):
        taps = []
        for sample in range(num_samples):
            distance = sizes[y, x] * (sample - half) * radius / half
            row, column = y + round(unit_y * distance), x + round(unit_x * distance)
            if 0 <= row < height and 0 <= column < width and sizes[row, column] > 0:
                taps.append((row, column))
        if taps:
            rows, columns = zip(*taps, strict=True)
            weights = sizes[rows, columns]
            terms = logs[:, rows, columns] + np.log(weights / weights.sum())
            out[:, y, x] = np.logaddexp.reduce(terms, axis=1)
    return out


def slow_bokeh(
    image, depth, num_samples=32, lightness_factor=10, depth_factor=2, focal_plane=None, *, radius
):
    """Takes and returns (C, H, W) in [0, 1]."""
    image = np.asarray(image, dtype=np.float64)
    even = np.ones(image.shape[1:])
    sizes = even if depth is None else blur_sizes(depth, depth_factor, focal_plane)
    with np.errstate(divide="ignore"):
        logs = lightness_factor * np.log(image)
    a = one_pass(logs, sizes, 0, 1, num_samples, radius)
    b = one_pass(a, sizes, math.sqrt(3) / 2, -0.5, num_samples, radius)
    c = one_pass(b, sizes, -math.sqrt(3) / 2, -0.5, num_samples, radius)
    return np.exp((np.logaddexp(b, c) - math.log(2)) / lightness_factor)
