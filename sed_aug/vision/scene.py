"""A generated picture with its depth map, to try the blur without any files."""

import numpy as np


def night_scene(height: int = 500, width: int = 741) -> tuple[np.ndarray, np.ndarray]:
    """A striped ball on a chequered floor before distant lights: uint8 RGB and a disparity map."""
    y, x = np.mgrid[:height, :width] / height
    x -= width / height / 2
    horizon = 0.55
    image = np.stack([0.05 + 0.25 * y, 0.06 + 0.15 * y, 0.18 + 0.2 * y], axis=-1)
    disparity = np.maximum(y - horizon, 0) * 20 + 1

    rng = np.random.default_rng(0)
    lamp = max(1, height // 200)
    for _ in range(45):
        row, column = rng.integers(0, [max(1, int(horizon * height) - lamp), width])
        image[row : row + lamp, column : column + lamp] = 1, *rng.uniform([0.8, 0.55], 1)

    floor = y > horizon
    distance = 0.5 / (y[floor] - horizon + 0.08)
    light_tile = (np.floor(x[floor] * distance * 6) + np.floor(distance * 4)) % 2
    image[floor] = (0.16 + 0.2 * light_tile)[:, None] * (1, 0.9, 0.8)

    bulge = 1 - (x**2 + (y - 0.76) ** 2) / 0.22**2
    ball = bulge > 0
    striped = np.floor((x[ball] + y[ball]) * 40) % 2 == 0
    shade = 0.45 + 0.5 * np.sqrt(bulge[ball])
    image[ball] = np.where(striped[:, None], (0.9, 0.2, 0.15), (0.95, 0.92, 0.85)) * shade[:, None]
    disparity[ball] = 10
    return np.rint(image * 255).astype(np.uint8), disparity.astype(np.float32)
