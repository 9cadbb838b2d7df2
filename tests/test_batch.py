import numpy as np
import pytest
import torch

from sed_aug import Batch, Scale

FEATURES = torch.zeros(2, 8, 10)


@pytest.mark.parametrize(
    ("fields", "error", "message"),
    [
        ({"features": None}, ValueError, "either features or a waveform, got neither"),
        ({"waveform": torch.zeros(2, 9)}, ValueError, "got both"),
        ({"features": torch.zeros(8, 10)}, ValueError, r"features .* \(B, F, T\).*\(8, 10\)"),
        ({"features": torch.zeros(2, 8, 0)}, ValueError, "non-empty"),
        ({"features": FEATURES.long()}, TypeError, "features must be floating point"),
        ({"features": np.zeros((2, 8, 10))}, TypeError, "features must be a tensor, got ndarray"),
        ({"strong": torch.zeros(3, 4, 5)}, ValueError, "strong has 3 clips, but features has 2"),
        ({"weak": torch.zeros(2, 4, 5)}, ValueError, r"weak .* \(B, K\), got \(2, 4, 5\)"),
        (
            {"strong": torch.zeros(2, 5, 4), "weak": torch.zeros(2, 4)},
            ValueError,
            "weak has 4 classes, but strong has 5",
        ),
        ({"extra_weak": {"tags": torch.zeros(1, 4)}}, ValueError, "extra_weak.tags has 1 clips"),
        ({"extra_weak": torch.zeros(2, 4)}, TypeError, "extra_weak must map names"),
        ({"embeddings": torch.zeros(2, 4, 5, device="meta")}, ValueError, "on meta, but features"),
        ({"lengths": [3, 11]}, ValueError, "the 10 frames of features, got 11"),
        ({"lengths": [-1, 3]}, ValueError, "got -1"),
        ({"lengths": torch.tensor([0.5, 1])}, TypeError, "lengths must be whole numbers"),
        ({"groups": torch.tensor([0, 0, 1])}, ValueError, "groups has 3 clips"),
        ({"groups": [1, 2]}, ValueError, r"sizes \[1, 2\], 3 clips in all, but features has 2"),
        ({"scale": "log"}, ValueError, "'amplitude', 'power', 'db', 'ln', 'whisper'.*got 'log'"),
        ({"scale": Scale([1, 2, 3])}, ValueError, "slope has 3 clips, but features has 2"),
    ],
)
def test_errors_name_the_field_and_both_values(fields, error, message):
    with pytest.raises(error, match=message):
        Batch(**{"features": FEATURES, **fields})


def test_a_streams_valid_frames_are_rounded_up():
    batch = Batch(torch.zeros(4, 2, 626), lengths=torch.tensor([626, 313, 5, 0], dtype=torch.int16))
    assert batch.valid_frames(156).tolist() == [156, 78, 2, 0]


def test_moving_a_batch_moves_every_tensor():
    batch = Batch(FEATURES, Scale([1, 2]), [3, 4], extra_weak={"tags": torch.zeros(2, 1)}).to(
        "meta"
    )
    assert all(t.is_meta for t in (batch.features, batch.scale.slope, batch.extra_weak["tags"]))


def test_scales_compare_by_meaning():
    assert Scale.of("whisper") == "whisper" == Scale(1 / 40, 1)
    assert Scale.of("power") not in ("amplitude", "db", "pcen", Scale())
    assert Scale(1, 0) in {"db"}


@pytest.mark.parametrize("slope", [0, [1, 0], float("nan"), torch.ones(2, 2)])
def test_a_scale_needs_a_slope(slope):
    with pytest.raises(ValueError, match="slope must"):
        Scale(slope)


def test_features_that_were_put_beside_their_waveform_are_the_signal():
    from sed_aug import Gain

    batch = Batch(waveform=torch.ones(2, 800), scale="db")
    batch.features = torch.zeros(2, 4, 5)
    assert Gain(db_range=(6, 6))(batch).features.unique().tolist() == [6]


def test_a_batch_goes_to_a_dict_and_back():
    fields = {"features": FEATURES, "scale": "db", "extra_weak": {"tags": torch.zeros(2, 1)}}
    batch = Batch.from_dict({**fields, "strong": None, "filenames": ["a", "b"], 0: FEATURES})
    assert batch.to_dict() == fields
    assert Batch.from_dict(batch.to_dict()).features is FEATURES
    with pytest.raises(TypeError, match="needs a dict, got list"):
        Batch.from_dict([FEATURES])
