import inspect
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import sed_aug.augment
from sed_aug.augment import Augmentation, Compose, FrontEndStep, OnRows, Views

ROOT = Path(__file__).parents[2]
PICTURES = ROOT / "docs/pictures"
GALLERY = (ROOT / "docs/gallery.md").read_text("utf-8")
SECTIONS = dict(re.findall(r"^### (\w+)\n(.*?)(?=^##)", GALLERY, re.DOTALL | re.MULTILINE))
EXPORTED = [
    kind
    for kind in (getattr(sed_aug.augment, name) for name in sed_aug.augment.__all__)
    if issubclass(kind, Augmentation | Views) and kind is not Augmentation
]


@pytest.mark.parametrize("kind", EXPORTED, ids=lambda kind: kind.__name__)
def test_each_augmentation_is_there_with_its_arguments_and_defaults(kind):
    section = SECTIONS[kind.__name__]
    arguments = [
        name if each.default is each.empty else f"{name}={each.default!r}".replace("'", '"')
        for name, each in inspect.signature(kind).parameters.items()
        if name not in ("p", "per")
    ]
    assert f"`{kind.__name__}({', '.join(arguments)})`" in section
    if kind not in (Compose, FrontEndStep, OnRows, Views):
        assert "](pictures/" in section
    if not any(argument.startswith(("aug", "front_end")) for argument in arguments):
        assert "**Labels**" in section
        assert "**Paper:**" in section


def test_each_config_of_one_augmentation_is_named_and_pictured_under_its_class():
    configs = [
        (file.stem, kind)
        for file in (ROOT / "configs/aug").glob("*.yaml")
        for kind in re.findall(r"^  _target_: sed_aug\.(\w+)$", file.read_text(), re.MULTILINE)
        if kind != "Compose"
    ]
    assert ("mixup", "Mixup") in configs
    for name, kind in configs:
        assert f"`aug={name}`" in SECTIONS[kind]
        assert f"](pictures/{name}.png)" in SECTIONS[kind]


def test_the_script_makes_the_pictures_that_are_kept(tmp_path):
    for name in "hydra", "matplotlib", "soundfile":
        pytest.importorskip(name)
    from PIL import Image

    script = runpy.run_path(str(PICTURES / "draw.py"))
    kept = {file.stem: file.stat().st_size for file in PICTURES.glob("*.png")}
    assert kept.keys() == {*script["GALLERY"], *script["OTHERS"]}
    assert sum(kept.values()) < 3e6
    script["main"](["shift"], tmp_path)
    new, old = (np.array(Image.open(at / "shift.png").convert("L")) for at in (tmp_path, PICTURES))
    assert np.abs(new.astype(int) - old).mean() < 3  # fonts and palettes vary a little
