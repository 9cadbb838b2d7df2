import dataclasses
import warnings
from collections import OrderedDict, UserDict
from types import SimpleNamespace
from typing import Any, NamedTuple

import pytest
import torch
from lightning.pytorch.utilities import CombinedLoader
from torch.utils.data import default_collate

import sed_aug.callbacks
from sed_aug import Batch
from sed_aug.callbacks import FilterAugmentCallback, FrameShiftCallback, MixupCallback
from tests.augment.batches import EXPORTED, required_arguments
from tests.callbacks.fitting import (
    Recorder,
    assert_shifted_together,
    loader,
    ramps,
    received,
    trainer,
)


class Named(NamedTuple):
    mel: Any
    strong: Any
    names: Any


@dataclasses.dataclass(slots=True)
class Data:
    mel: Any
    strong: Any
    names: Any


def as_mapping(kind):
    return lambda *values: kind(zip(Named._fields, values, strict=True))


CONTAINERS = {
    "dict": (as_mapping(dict), {"features": "mel"}),
    "OrderedDict": (as_mapping(OrderedDict), {"features": "mel"}),
    "UserDict": (as_mapping(UserDict), {"features": "mel"}),
    "list": (lambda *values: list(values), {"features": 0, "strong": 1}),
    "tuple": (lambda *values: values, {"features": 0, "strong": -2}),
    "NamedTuple by name": (Named, {"features": "mel"}),
    "NamedTuple by position": (Named, {"features": 0, "strong": 1}),
    "dataclass": (Data, {"features": "mel"}),
    "object": (lambda *values: SimpleNamespace(**as_mapping(dict)(*values)), {"features": "mel"}),
}


def unpacked(batch):
    if hasattr(batch, "mel"):
        return batch.mel, batch.strong, batch.names
    return tuple(batch.values() if hasattr(batch, "values") else batch)


@pytest.mark.parametrize("name", CONTAINERS)
def test_the_step_gets_the_same_kind_of_container(name):
    build, keys = CONTAINERS[name]
    batch = build(*ramps(), list("abcd"))
    for seen in received([FrameShiftCallback(0.3, keys=keys)], batch):
        features, strong, names = unpacked(seen)
        assert type(seen) is type(batch)
        assert_shifted_together(features, strong)
        assert names == list("abcd")
    torch.testing.assert_close(unpacked(batch)[:2], ramps())


def test_a_batch_or_a_bare_tensor_needs_no_keys():
    features, strong = ramps()
    batch = Batch(features, strong=strong, extra_embeddings={"beats": strong})
    seen = received([FrameShiftCallback(0.3)], batch)[0]
    assert_shifted_together(seen.features, seen.strong)
    assert_shifted_together(seen.features, seen.extra_embeddings["beats"])
    assert torch.equal(
        received([FilterAugmentCallback((2, 2), scale="db")], features)[0], features + 2
    )


def test_nested_entries_and_further_streams():
    features, strong = ramps()
    batch = {"inputs": (features, {"teacher": strong}), "strong": strong}
    keys = {"features": ("inputs", 0), "extra_strong.teacher": ["inputs", 1, "teacher"]}
    seen = received([FrameShiftCallback(0.3, keys=keys)], batch)[0]
    assert_shifted_together(seen["inputs"][0], seen["strong"])
    assert_shifted_together(seen["inputs"][0], seen["inputs"][1]["teacher"])


def test_each_part_of_a_combined_loader_can_have_its_own_callback():
    parts = {
        name: loader({"features": ramps(n)[0], "strong": ramps(n)[1]})
        for name, n in [("a", 4), ("b", 6)]
    }
    module = Recorder()
    callbacks = [FrameShiftCallback(0.3, keys={"features": (name, "features")}) for name in parts]
    trainer(callbacks).fit(module, CombinedLoader(parts))
    for name in parts:
        assert_shifted_together(**module.seen["train"][0][name])


def test_lengths_are_written_back_and_a_collated_scale_is_read():
    clips = [{"features": torch.ones(2, 8), "lengths": n, "scale": "power"} for n in (3, 8)]
    seen = received([MixupCallback(2, 2)], default_collate(clips))[0]
    assert seen["lengths"].tolist() == [8, 8]
    assert seen["scale"] == ["power", "power"]
    assert (seen["features"][..., 3:] < 1).all()


def test_audio_beside_the_features_and_ignored_fields_pass_through():
    features, strong = ramps()
    batch = {"features": features, "strong": strong, "waveform": torch.rand(4, 99), "lengths": 0.5}
    seen = received([FrameShiftCallback(0.3, keys={"lengths": None})], batch)[0]
    assert_shifted_together(seen["features"], seen["strong"])
    assert seen["waveform"] is batch["waveform"]


def test_labels_that_would_be_left_behind_get_a_warning():
    batch = dict(zip(("features", "target"), ramps(), strict=True))
    with pytest.warns(UserWarning, match=r"keys=\{'strong': 'target'\}"):
        received([FrameShiftCallback()], batch)
    with pytest.warns(UserWarning, match="'target'"):
        received([FrameShiftCallback()], batch | {"weak": torch.ones(4, 1)})
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*knows of no labels")
        received(
            [FrameShiftCallback(keys={"strong": None}), FilterAugmentCallback(scale="db")], batch
        )


@pytest.mark.parametrize(
    ("batch", "options", "message"),
    [
        (list(ramps()), {}, r"found no features in the batch's list, which has \[0, 1\]"),
        (list(ramps()), {"keys": {"features": 0, "strong": 2}}, "strong should be at 2"),
        (list(ramps()), {"keys": {"features": 0, "strong": -2}}, "to both features and strong"),
        ([ramps()[0], None], {"keys": {"features": 0, "strong": 1}}, "holds None"),
        ({"mel": ramps()[0]}, {"keys": {"features": "mels"}}, r"'mels'.*has \['mel'\]"),
        ({"features": ramps()[0]}, {}, "needs the features' scale"),
        ({"features": ramps()[0], "scale": ["db", "ln"]}, {}, "same for all clips"),
        (None, {"keys": {"labels": 1}}, "field 'labels'; the fields are features"),
        (None, {"scale": "decibel"}, "scale must be one of"),
    ],
)
def test_a_batch_that_cannot_be_served_is_an_error(batch, options, message):
    with pytest.raises(ValueError, match=message):
        received([FilterAugmentCallback(**options)], batch)


@pytest.mark.parametrize("augmentation", EXPORTED)
def test_every_augmentation_has_a_named_callback(augmentation):
    named = getattr(sed_aug.callbacks, f"{augmentation.__name__}Callback")
    callback = named(**required_arguments(augmentation), p=0.9, scale="db", sample_rate=16000)
    assert type(callback.augmentation) is augmentation
    assert callback.augmentation.p == 0.9
    name = augmentation.domain or "features"
    signal = torch.rand(8, 8, 64) if name == "features" else torch.rand(8, 640)
    assert not torch.equal(received([callback], {name: signal})[0][name], signal)
