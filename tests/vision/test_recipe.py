import runpy
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from sed_aug.vision import bokeh_blur
from sed_aug.vision.files import read_depth, read_image
from sed_aug.vision.scene import night_scene

RGB, DEPTH = night_scene(30, 40)


@pytest.fixture
def recipe(tmp_path, monkeypatch):
    main = runpy.run_path(str(Path(__file__).parents[2] / "recipes" / "bokeh.py"))["main"]
    monkeypatch.chdir(tmp_path)
    Image.fromarray(RGB).save("in.png")
    np.save("depth.npy", DEPTH)
    return lambda arguments: main(arguments.split())


def test_with_no_arguments_the_ball_stays_sharp_and_the_lights_spread(recipe):
    recipe("")
    image, depth = night_scene()
    out = read_image("outputs/bokeh.png")
    np.testing.assert_array_equal(out[depth == depth.max()], image[depth == depth.max()])
    assert (out[:250, :, 0] > 128).sum() > 10 * (image[:250, :, 0] > 128).sum()


@pytest.mark.parametrize(
    ("mode", "name", "read_as"),
    [
        ("RGB", "a.png", "RGB"),
        ("P", "a.gif", "RGB"),
        ("L", "a.png", "L"),
        ("1", "a.png", "L"),
        ("CMYK", "a.jpg", "RGB"),
    ],
)
def test_picture_modes(recipe, mode, name, read_as):
    Image.fromarray(RGB).convert(mode).save(name)
    recipe(f"{name} depth.npy -o out.png --radius 3 --focal-plane 4")
    with Image.open(name) as picture:
        expected = bokeh_blur(np.array(picture.convert(read_as)), DEPTH, focal_plane=4, radius=3)
    np.testing.assert_array_equal(read_image("out.png"), expected)


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_transparency_is_kept(recipe, mode):
    alpha = np.where(DEPTH > 2, 255, 0).astype(np.uint8)
    Image.fromarray(np.dstack([RGB, alpha])).convert(mode).save("a.png")
    recipe("a.png -o out.png --radius 3")
    out = read_image("out.png")
    np.testing.assert_array_equal(out[..., -1], alpha)
    np.testing.assert_array_equal(
        out[..., :-1], bokeh_blur(read_image("a.png")[..., :-1], radius=3)
    )


def test_16_bit_grey_keeps_its_depth(recipe):
    Image.fromarray(np.full((30, 40), 1234, np.uint16)).save("a.png")
    recipe("a.png depth.npy -o out.png --radius 3")
    with Image.open("out.png") as out:
        assert (np.array(out) == 1234).all()


def test_exif_rotation_is_applied(recipe):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(RGB)).save("a.png", exif=exif)
    recipe("a.png depth.npy -o out.png --radius 3")
    np.testing.assert_array_equal(read_image("out.png"), bokeh_blur(RGB, DEPTH, radius=3))


def test_depth_formats(recipe):
    deep, shallow = (DEPTH * 6000).astype(np.uint16), (DEPTH * 20).astype(np.uint8)
    files = {"a.png": deep, "a.tif": deep, "float.tif": DEPTH, "grey.png": shallow}
    for name, values in files.items():
        Image.fromarray(values).save(name)
    Image.fromarray(shallow).convert("RGB").save("rgb.png")
    np.savez("one.npz", DEPTH[None])
    np.savez("two.npz", mask=shallow, depth=DEPTH[..., None])
    for name, values in {**files, "rgb.png": shallow, "one.npz": DEPTH, "two.npz": DEPTH}.items():
        np.testing.assert_array_equal(read_depth(name), values, strict=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("none.png", "cannot read image none.png: No such file"),
        ("cut.png", "cannot read image cut.png"),
        ("depth.npy", "cannot read image depth.npy"),
        ("in.png empty.npy", "empty.npy: it is not a numpy file"),
        ("in.png in.png", "in.png: it must be grey"),
        ("in.png two.npz", r"two.npz: .* got \['a', 'b'\]"),
        ("in.png turned.npy", "turned.npy must be 40x30 like the picture, got 30x40"),
        ("in.png -o out.xyz", "cannot write out.xyz: the suffix"),
        ("clear.png -o out.jpg", "cannot write out.jpg: .*RGBA"),
        ("in.png -o ./in.png", "would overwrite the input in.png"),
        ("in.png -o link.png", "would overwrite the input in.png"),
        ("in.png -o new/../in.png", "would overwrite the input in.png"),
        ("in.png depth.npy -o depth.npy", "would overwrite the input depth.npy"),
        ("in.png --radius -1", "radius must be at least 0"),
    ],
)
def test_bad_input_gives_one_line_and_writes_nothing(recipe, arguments, message):
    Path("cut.png").write_bytes(Path("in.png").read_bytes()[:200])
    Path("empty.npy").touch()
    Path("link.png").hardlink_to("in.png")
    Image.fromarray(RGB).convert("RGBA").save("clear.png")
    np.savez("two.npz", a=DEPTH, b=DEPTH)
    np.save("turned.npy", DEPTH.T)
    before = {path: path.read_bytes() for path in Path().iterdir()}
    with pytest.raises(SystemExit, match=rf"^Error: .*{message}.*\Z"):
        recipe(arguments)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
