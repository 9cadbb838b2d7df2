"""From a picture file and a depth file to a blurred picture file."""

from pathlib import Path
from typing import Any

import numpy as np

from sed_aug.vision.bokeh import bokeh_blur
from sed_aug.vision.files import read_depth, read_image, write_image
from sed_aug.vision.scene import night_scene


def blur_file(image: Path | None, depth: Path | None, output: Path, **options: Any) -> None:
    """Without `depth` the blur is even; without either file the picture is a generated scene.

    `options` are `bokeh_blur`'s. Transparency is kept as it is, since it is not light.
    """
    for source in (image, depth):
        if source is not None and _same_file(source, output):
            raise ValueError(f"output {output} would overwrite the input {source}")
    pixels, depth_map = night_scene() if image is None else (read_image(image), None)
    if depth is not None:
        depth_map = read_depth(depth)
        if depth_map.shape != pixels.shape[:2]:
            sizes = (f"{array.shape[1]}x{array.shape[0]}" for array in (pixels, depth_map))
            raise ValueError("{} must be {} like the picture, got {}".format(depth, *sizes))
    has_alpha = pixels.ndim == 3 and pixels.shape[2] in (2, 4)
    blurred = bokeh_blur(pixels[..., :-1] if has_alpha else pixels, depth_map, **options)
    write_image(output, np.dstack([blurred, pixels[..., -1]]) if has_alpha else blurred)


def _same_file(first: Path, second: Path) -> bool:
    try:
        return first.samefile(second)  # sees through links
    except OSError:
        return first.resolve() == second.resolve()
