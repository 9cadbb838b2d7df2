"""Batches of every structure and form come back as they came, augmented."""

import dataclasses
import pickle
import subprocess
import sys
from collections import OrderedDict, UserDict
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, default_collate

from sed_aug import (
    Augmenter,
    Batch,
    ClipNorm,
    Compose,
    CutMix,
    FilterAugment,
    FrameShift,
    Gain,
    LogMel,
    Mixup,
    TimeMask,
    Views,
)
from tests.augmenter.ramps import assert_shifted_together, ramps, rng

KEYS = {"features": 0, "strong": 1}


class Named(NamedTuple):
    mel: Any
    strong: Any
    names: Any


@dataclasses.dataclass(slots=True, frozen=True)
class Data:
    mel: Any
    strong: Any
    names: Any


class AttributeDict(dict):
    def __init__(self, entries):
        super().__init__(entries)
        self.__dict__ = self


def as_mapping(kind):
    return lambda *values: kind(zip(Named._fields, values, strict=True))


CONTAINERS = {
    "dict": (as_mapping(dict), {"features": "mel"}),
    "OrderedDict": (as_mapping(OrderedDict), {"features": "mel"}),
    "UserDict": (as_mapping(UserDict), {"features": "mel"}),
    "AttributeDict": (as_mapping(AttributeDict), {"features": "mel"}),
    "list": (lambda *values: list(values), KEYS),
    "tuple": (lambda *values: values, {"features": 0, "strong": -2}),
    "NamedTuple by name": (Named, {"features": "mel"}),
    "NamedTuple by position": (Named, KEYS),
    "dataclass": (Data, {"features": "mel"}),
    "object": (lambda *values: SimpleNamespace(**as_mapping(dict)(*values)), {"features": "mel"}),
}


def unpacked(batch):
    if hasattr(batch, "mel"):
        return batch.mel, batch.strong, batch.names
    return tuple(batch.values() if hasattr(batch, "values") else batch)


@pytest.mark.parametrize("name", CONTAINERS)
def test_the_same_kind_of_container_comes_back(name):
    build, keys = CONTAINERS[name]
    batch = build(*ramps(), list("abcd"))
    result = Augmenter(FrameShift(0.3), keys)(batch, rng())
    features, strong, names = unpacked(result)
    assert type(result) is type(batch)
    assert_shifted_together(features, strong)
    assert names == list("abcd")
    torch.testing.assert_close(unpacked(batch)[:2], ramps())


def test_it_gives_what_the_chain_gives_for_a_batch():
    chain, (features, strong) = Compose([FrameShift(), Mixup(p={0: 0, 2: 1}), TimeMask()]), ramps()
    expected = chain(Batch(features, "db", strong=strong), rng(), epoch=1)
    result = Augmenter(chain, KEYS, "db")((features, strong), rng(), epoch=1)
    torch.testing.assert_close(result, (expected.features, expected.strong), rtol=0, atol=0)


def test_a_batch_or_a_bare_tensor_needs_no_keys():
    features, strong = ramps()
    batch = Batch(features, strong=strong, extra_embeddings={"beats": strong})
    result = Augmenter(FrameShift(0.3))(batch, rng())
    assert_shifted_together(result.features, result.strong)
    assert_shifted_together(result.features, result.extra_embeddings["beats"])
    assert batch.extra_embeddings["beats"] is strong
    assert torch.equal(Augmenter(FilterAugment((2, 2)), scale="db")(features), features + 2)


def test_nested_entries_and_further_streams():
    features, strong = ramps()
    batch = {"inputs": (features, {"teacher": strong}), "strong": strong}
    keys = {"features": ("inputs", 0), "extra_strong.teacher": ["inputs", 1, "teacher"]}
    result = Augmenter(FrameShift(0.3), keys)(batch, rng())
    assert_shifted_together(result["inputs"][0], result["strong"])
    assert_shifted_together(result["inputs"][0], result["inputs"][1]["teacher"])


def test_lengths_are_written_back_and_a_collated_scale_is_read():
    clips = [{"features": torch.ones(2, 8), "lengths": n, "scale": "power"} for n in (3, 8)]
    result = Augmenter(Mixup(2, 2)).collate(clips)
    assert result["lengths"].tolist() == [8, 8]
    assert result["scale"] == ["power", "power"]
    assert (result["features"][..., 3:] < 1).all()


@pytest.mark.parametrize(
    "fields", [("features",), ("strong",), ("embeddings",), ("features", "strong", "embeddings")]
)
@pytest.mark.parametrize("channels", [(), (2,)])
def test_time_major_fields_give_the_result_of_their_transposes(fields, channels):
    generator = torch.Generator().manual_seed(0)
    shapes = {"features": (*channels, 16, 100), "strong": (3, 25), "embeddings": (7, 50)}
    batch = {name: torch.rand(4, *shape, generator=generator) for name, shape in shapes.items()}
    batch["lengths"] = torch.tensor([100, 60, 80, 100])
    chain = Compose([FrameShift(), Mixup(), TimeMask(), FilterAugment()])

    def transposed(batch):
        return batch | {name: batch[name].mT.contiguous() for name in fields}

    result = Augmenter(chain, scale="db", time_major=fields)(transposed(batch), rng())
    expected = transposed(Augmenter(chain, scale="db")(batch, rng()))
    torch.testing.assert_close(result, expected, rtol=0, atol=0, check_stride=True)


@pytest.mark.parametrize("as_given", [torch.as_tensor, np.asarray])
def test_the_channels_of_one_example_share_a_draw_and_are_not_mixed(as_given):
    features, strong = (each[0] for each in ramps())
    stereo = torch.stack([features, features + 5])
    example = {"features": as_given(stereo), "strong": as_given(strong), "lengths": 64, "id": 7}
    chain = Compose([FrameShift(0.3), Mixup(2, 2), CutMix()])
    result = Augmenter(chain, batched=False)(example, rng(1))
    assert type(result["features"]) is type(result["strong"]) is type(example["features"])
    left, right = torch.as_tensor(result["features"])
    assert torch.equal(right, left + 5)
    assert_shifted_together(left[None], torch.as_tensor(result["strong"])[None])
    assert (result["lengths"], result["id"]) == (64, 7)


@pytest.mark.parametrize("mix", [Mixup(2, 2), CutMix()], ids=["Mixup", "CutMix"])
def test_class_indices_and_clip_embeddings_have_the_weights_of_the_features(mix):
    classes = torch.tensor([3, 0, -100, 2, 1, -100])
    owners = torch.eye(6)
    batch = owners[..., None].repeat(1, 1, 40), classes, owners
    keys = {"features": 0, "class_index": 1, "clip_embeddings": 2}
    augment = Augmenter(Compose([mix, FrameShift()]), keys, num_classes=4)
    for seed in range(10):
        features, probabilities, vectors = augment(batch, rng(seed))
        heard = features.mean(-1)
        torch.testing.assert_close(vectors, heard)
        torch.testing.assert_close(probabilities, heard[:, [1, 4, 3, 0]])
        assert (heard > 0).sum(1).tolist() == [2, 2, 1, 2, 2, 1]
        assert (heard > 0).sum(0).tolist() == [2, 2, 1, 2, 2, 1]


@pytest.mark.parametrize("chain", [Mixup(labels="hard"), Mixup(p=0), Gain()], ids=str)
def test_class_indices_always_come_back_as_probabilities_in_training(chain):
    batch = torch.zeros(3, 2, 2), torch.tensor([[2], [0], [1]])
    augment = Augmenter(chain, {"features": 0, "class_index": 1}, "db", num_classes=5)
    _, probabilities = augment(augment(batch))
    assert probabilities.shape == (3, 5)
    torch.testing.assert_close(probabilities.sum(1), torch.ones(3))
    assert probabilities.gather(1, batch[1]).all()
    assert augment.eval()(batch) is batch


def test_the_class_of_one_example_may_be_a_number():
    augment = Augmenter(Mixup(), {"features": 0, "class_index": 1}, batched=False, num_classes=3)
    assert augment((torch.zeros(2, 2), 1))[1].tolist() == [0, 1, 0]


def test_weak_labels_in_frame_0_stay_there_in_a_plain_loop():
    strong = torch.zeros(4, 2, 16)
    strong[:2, 0, 4:8] = strong[2, 0, 0] = strong[3, 1, 0] = 1
    chain = Compose([FrameShift(0.3), Mixup(labels="hard"), TimeMask((0.9, 0.9))])
    augment = Augmenter(chain, KEYS, "db", groups=(2, 2), weak_group=1)
    _, result = augment((ramps()[0], strong), rng())
    assert result[2:, :, 0].all()
    assert not result[2:, :, 1:].any()


@pytest.mark.parametrize("workers", [0, 2])
def test_as_a_collate_fn_each_batch_of_each_epoch_has_its_own_draw(workers):
    augment = pickle.loads(pickle.dumps(Augmenter(FrameShift(0.3), KEYS).collate))
    examples = list(zip(*ramps(16), strict=True))

    def two_epochs():
        torch.manual_seed(0)
        loader = DataLoader(examples, 8, collate_fn=augment, num_workers=workers)
        return [*loader, *loader]

    batches = two_epochs()
    for features, strong in batches:
        assert_shifted_together(features, strong)
    assert len({strong.numpy().tobytes() for _, strong in batches}) == 4
    torch.testing.assert_close(two_epochs(), batches)


def test_aligned_views_share_their_labels_and_no_memory():
    views = Views(Compose([FrameShift(0.3), Gain()]), aligned=True)
    (student, strong), (teacher, same) = Augmenter(views, KEYS, "db")(ramps(), rng())
    assert torch.equal(strong, same)
    assert strong.data_ptr() != same.data_ptr()
    assert (student != teacher).all()
    expected = views(Batch(ramps()[0], "db", strong=ramps()[1]), rng())
    torch.testing.assert_close([student, teacher], [view.features for view in expected])


def test_in_evaluation_only_the_front_end_runs_and_nothing_is_saved():
    audio = torch.rand(2, 3200)
    augment = Augmenter(Compose([Gain((3, 3)), Mixup(p=0)]), {"waveform": 0}, frontend=LogMel())
    torch.testing.assert_close(augment([audio])[0], LogMel()(audio)[0] + 3)
    features, other = augment.eval()([audio, torch.ones(2, 9, 9)])
    torch.testing.assert_close(features, LogMel()(audio)[0])
    assert other.all()
    assert not augment.state_dict()


def test_a_normalisation_in_the_chain_takes_features():
    features = torch.rand(2, 4, 8)
    result = Augmenter(Compose([ClipNorm(), Gain((0, 0))]), {"features": 0}, "db")([features])
    torch.testing.assert_close(result[0], ClipNorm()(Batch(features, "db")).features)


def test_a_time_major_front_end_of_the_users_own():
    features, strong = ramps()
    augment = Augmenter(
        FrameShift(0.3),
        {"waveform": 0, "strong": 1},
        frontend=lambda audio: audio.reshape(-1, 64, 8),
        time_major=["features"],
    )
    result, strong = augment((features.mT.flatten(1), strong), rng())
    assert_shifted_together(result.mT, strong)


def test_default_collation_gives_the_same_batch():
    examples = [{"features": x, "strong": y, "name": "a"} for x, y in zip(*ramps(), strict=True)]
    augment = Augmenter(FrameShift())
    collated, called = augment.collate(examples, rng()), augment(default_collate(examples), rng())
    assert torch.equal(collated["strong"], called["strong"])
    with pytest.raises(ValueError, match="batched=False"):
        Augmenter(FrameShift(), batched=False).collate(examples)


def test_it_imports_no_lightning():
    program = (
        "import sys, torch, sed_aug; sed_aug.Augmenter(sed_aug.Mixup(), backend='torch')"
        "(torch.ones(2, 2, 2)); print([name for name in sys.modules if 'lightning' in name])"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"
