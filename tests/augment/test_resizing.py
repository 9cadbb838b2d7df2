import pytest
import torch
from scipy import stats
from torch.nn.functional import interpolate, pad

from sed_aug import Batch, RandomResizeCrop
from tests.augment.batches import rng


def cut(canvas, dim, size, window, clip):
    width = max(min(int(window.width[clip] * size), canvas.shape[dim]), 1)
    return canvas.narrow(dim, int(window.place[clip] * (canvas.shape[dim] - width + 1)), width)


@pytest.mark.parametrize("scale", ["db", "power"])
@pytest.mark.parametrize("canvas_scale", [(1.0, 1.5), (1.5, 2.0), (1.0, 1.0)])
def test_equals_interpolate_on_a_silent_canvas(scale, canvas_scale):
    lengths = [50, 50, 37, 20, 3, 1]
    features = torch.from_numpy(rng().random((6, 2, 16, 50))) ** 4 + (scale == "db")
    batch, aug = Batch(features, scale, lengths), RandomResizeCrop(canvas_scale, (0.6, 1.4))
    params = aug.sample(batch, rng())
    out = aug.transform(batch, params)
    for clip, length in enumerate(lengths):
        own = features[clip, None, ..., :length]
        rows, columns = int(16 * canvas_scale[0]) - 16, int(length * canvas_scale[1]) - length
        margins = columns // 2, columns - columns // 2, rows // 2, rows - rows // 2
        canvas = pad(own, margins, value=own.min() if scale == "db" else 0)
        window = cut(cut(canvas, 2, 16, params.frequency, clip), 3, length, params.time, clip)
        expected = interpolate(window, (16, length), mode="bicubic", align_corners=True)
        expected = expected.clamp(min=0) if scale == "power" else expected
        torch.testing.assert_close(out.features[clip, ..., :length], expected[0])


def test_windows_have_uniform_sizes_and_places():
    ramp = torch.arange(500.0, dtype=torch.float64)
    batch = Batch(ramp[:, None].expand(1500, -1, 1), "db")
    out = RandomResizeCrop((1, 1), (0.3, 0.8), (1, 1))(batch, rng()).features[..., 0]
    first, size = out[:, 0], out[:, -1] - out[:, 0] + 1
    assert stats.kstest(size / 500, stats.uniform(0.3, 0.5).cdf).pvalue > 0.001
    assert stats.kstest(first / (500 - size), "uniform").pvalue > 0.001


def test_a_frequency_warp_leaves_time_alone():
    track = torch.rand(4, 1, 30)
    batch = Batch(track.expand(-1, 16, -1), "db", strong=track, embeddings=track)
    out = RandomResizeCrop((1, 1), time_scale=(1, 1))(batch, rng())
    torch.testing.assert_close(out.features, batch.features)
    assert torch.equal(out.strong, track)
    assert torch.equal(out.embeddings, track)


@pytest.mark.parametrize("frames", [7, 25, 101, 303])
def test_each_label_frame_holds_the_time_that_its_features_show(frames):
    times = [(torch.arange(size) + 0.5).repeat(30, 1, 1) / size for size in (101, frames)]
    out = RandomResizeCrop((1, 1))(Batch(times[0], "db", strong=times[1]), rng())
    shown = interpolate(out.features, frames, mode="linear")
    assert (out.strong - shown).abs().max() <= 0.5 / frames + 0.5 / 101


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"virtual_crop_scale": (0.5, 1)}, r"virtual_crop_scale must be at least 1, got 0\.5"),
        ({"time_scale": (0, 1)}, "time_scale must be above 0"),
    ],
)
def test_wrong_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        RandomResizeCrop(**arguments)
