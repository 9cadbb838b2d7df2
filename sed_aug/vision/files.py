"""Reading and writing pictures and depth maps. A bad file raises a ValueError that names it."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

WHITE_16_BIT = 65535
DEEP_SUFFIXES = (".png", ".tif", ".tiff")  # formats that hold 16-bit grey


def read_image(path: str | Path) -> np.ndarray:
    """An upright (H, W) or (H, W, C) picture: uint8, or float32 in [0, 1] for deeper grey.

    Transparency comes last, as the second or fourth channel.
    """
    with _naming("read image", path):
        picture = _open_upright(path)
        if picture.mode == "F":
            return np.array(picture)
        if picture.mode.startswith("I"):
            return np.array(picture).astype(np.float32) / WHITE_16_BIT
        mode = "L" if picture.mode in ("1", "L", "LA") else "RGB"
        return np.array(picture.convert(mode + "A" if picture.has_transparency_data else mode))


def read_depth(path: str | Path) -> np.ndarray:
    """An (H, W) map from a grey picture, a .npy file, or a .npz file's only or `depth` array."""
    with _naming("read depth map", path):
        if Path(path).suffix.lower() in (".npy", ".npz"):
            depth = _load_array(path)
        else:
            depth = _grey_values(_open_upright(path))
        if depth.ndim == 3 and 1 in (depth.shape[0], depth.shape[2]):
            depth = depth.squeeze(2 if depth.shape[2] == 1 else 0)
        if depth.ndim != 2 or depth.dtype.kind not in "buif":
            raise ValueError(f"it must hold (H, W) numbers, got {depth.dtype} {depth.shape}")
        return depth


def write_image(path: str | Path, image: np.ndarray) -> None:
    """Takes what `read_image` gives. Deeper grey becomes 16-bit where the format has that."""
    path = Path(path)
    suffix = path.suffix.lower()
    with _naming("write", path):
        file_format = Image.registered_extensions().get(suffix)
        if file_format not in Image.SAVE:
            raise ValueError(f"the suffix must name a picture format, such as .png, got {suffix!r}")
        if image.dtype != np.uint8:
            white, dtype = (WHITE_16_BIT, np.uint16) if suffix in DEEP_SUFFIXES else (255, np.uint8)
            image = np.rint(image.clip(0, 1) * white).astype(dtype)
        # Encoded first, so that a format which refuses the picture leaves no broken file.
        encoded = io.BytesIO()
        Image.fromarray(image).save(encoded, file_format, quality=95)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(encoded.getvalue())


def _open_upright(path: str | Path) -> Image.Image:
    with Image.open(path) as picture:
        picture.load()
        return ImageOps.exif_transpose(picture)


def _load_array(path: str | Path) -> np.ndarray:
    with open(path, "rb") as file:
        if not file.read(6).startswith((b"\x93NUMPY", b"PK")):
            raise ValueError("it is not a numpy file")
        file.seek(0)
        loaded = np.load(file)
        if isinstance(loaded, np.ndarray):
            return loaded
        if len(loaded.files) != 1 and "depth" not in loaded.files:
            raise ValueError(f"it must hold one array or one named 'depth', got {loaded.files}")
        return loaded["depth" if "depth" in loaded.files else loaded.files[0]]


def _grey_values(picture: Image.Image) -> np.ndarray:
    if picture.mode != "P" and len(picture.getbands()) == 1:
        return np.array(picture)
    colours = np.array(picture.convert("RGBA"))[..., :3]
    if (colours != colours[..., :1]).any():
        raise ValueError(f"it must be grey, got a coloured {picture.mode} picture")
    return colours[..., 0]


@contextmanager
def _naming(action: str, path: str | Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Decoders raise nearly anything on a damaged file.
        reason = getattr(error, "strerror", None) or error
        raise ValueError(f"cannot {action} {path}: {reason}") from error
