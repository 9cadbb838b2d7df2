import pytest
import torch
from scipy import stats

from sed_aug import Batch, FrameShift, TimeMask
from tests.augment.batches import rng


def counting(clips, frames):
    """(clips, 1, frames) holding 1, 2, 3, ..., so that each frame tells where it came from."""
    return torch.arange(1.0, frames + 1).repeat(clips, 1, 1)


def counting_batch(clips, frames, label_frames, embedding_frames, lengths=None):
    return Batch(
        features=counting(clips, frames),
        scale="power",
        lengths=lengths,
        strong=counting(clips, label_frames) / label_frames,
        embeddings=counting(clips, embedding_frames),
        weak=torch.ones(clips, 1),
    )


def test_shift_rolls_all_streams_by_the_same_whole_label_frames():
    lengths = [64, 64, 40, 8, 4, 52]
    batch = counting_batch(6, 64, 16, 32, lengths)
    out = FrameShift(0.3)(batch, rng())
    shifts = out.strong[:, 0].argmin(-1).tolist()
    assert len(set(shifts)) > 2
    for clip, (length, shift) in enumerate(zip(lengths, shifts, strict=True)):
        for name, rate in ("features", 4), ("strong", 1), ("embeddings", 2):
            before, after = (getattr(b, name)[clip, 0, : length // 4 * rate] for b in (batch, out))
            assert torch.equal(after, before.roll(shift * rate))
    assert torch.equal(out.weak, batch.weak)


def test_shift_is_exact_for_a_multiple_of_the_labels_beside_uneven_features():
    out = FrameShift()(counting_batch(50, 626, 156, 1248), rng())
    assert torch.equal(out.embeddings.argmin(-1), 8 * out.strong.argmin(-1))


def test_shift_keeps_to_the_coarser_of_two_label_rates():
    batch = counting_batch(50, 64, 16, 16).replace(pseudo_strong=counting(50, 8) / 8)
    out = FrameShift()(batch, rng())
    assert torch.equal(out.strong.argmin(-1), 2 * out.pseudo_strong.argmin(-1))


def test_shift_loses_no_frame_at_any_length():
    batch = counting_batch(126, 126, 31, 99, lengths=list(range(1, 127)))
    out = FrameShift(0.5)(batch, rng())
    for name in "features", "strong", "embeddings":
        assert torch.equal(getattr(out, name).sort().values, getattr(batch, name))


def test_shifts_are_normal_in_the_valid_length():
    out = FrameShift(0.1)(Batch(counting(3000, 1000), lengths=[500] * 3000), rng())
    shifts = (out.features[:, 0].argmin(-1) + 250) % 500 - 250
    assert stats.kstest(shifts, stats.norm(0, 50).cdf).pvalue > 0.001


def test_shift_moves_a_waveform_with_its_labels():
    batch = Batch(waveform=counting(8, 1600)[:, 0], sample_rate=16000, strong=counting(8, 10) / 10)
    out = FrameShift(0.3)(batch, rng())
    assert torch.equal(out.waveform.argmin(-1), 160 * out.strong[:, 0].argmin(-1))
    assert out.waveform.argmin(-1).any()


def test_mask_silences_the_same_span_in_all_streams():
    out = TimeMask()(counting_batch(40, 64, 16, 32, lengths=[64, 48] * 20), rng())
    masked = out.strong == 0
    assert masked.any(-1).all()
    assert torch.equal(out.features == 0, masked.repeat_interleave(4, -1))
    assert torch.equal(out.embeddings == 0, masked.repeat_interleave(2, -1))
    assert (masked.diff(dim=-1).sum(-1) <= 2).all()


def test_mask_widths_and_places_are_uniform_up_to_the_last_frame():
    batch = Batch(counting(4000, 1200), "power", lengths=[1000] * 4000)
    masked = (TimeMask()(batch, rng()).features[:, 0] == 0).int()
    widths, starts = masked.sum(-1), masked.argmax(-1)
    assert stats.kstest(widths, stats.uniform(50, 150).cdf).pvalue > 0.001
    assert stats.kstest(starts / (1000 - widths), "uniform").pvalue > 0.001
    assert starts.min() == 0
    assert (starts + widths).max() == 1000


@pytest.mark.parametrize(
    ("scale", "fill", "expected"),
    [
        ("power", None, [0, 0]),
        ("pcen", None, [0, 0]),
        ("db", None, [1, 11]),
        (None, -7, [-7, -7]),
        (None, "mean", [2.5, 11.5]),
    ],
)
def test_mask_fills_with(scale, fill, expected):
    features = torch.tensor([[[4.0, 1, 2, 3]], [[12, 11, -99, -99]]])
    out = TimeMask((1, 1), fill=fill)(Batch(features, scale, lengths=[4, 2]))
    assert out.features.tolist() == [[[expected[0]] * 4], [[expected[1]] * 2 + [-99, -99]]]


def test_mask_drops_a_weak_label_only_with_its_frames():
    strong = torch.tensor([[[1, 1], [0, 0]]])
    weak = torch.ones(1, 2)
    extras = {"extra_strong": {"a": 1 - strong}, "extra_weak": {"a": weak, "b": weak}}
    out = TimeMask((1, 1))(Batch(torch.ones(1, 2, 8), "power", strong=strong, weak=weak, **extras))
    assert out.weak.tolist() == [[0, 1]]
    assert out.extra_weak["a"].tolist() == [[1, 0]]
    assert out.extra_weak["b"].tolist() == [[1, 1]]


def test_a_short_mask_takes_one_label_frame_but_never_the_only_one():
    out = TimeMask((0.01, 0.01))(counting_batch(2, 16, 4, 4, lengths=[16, 4]), rng())
    assert (out.features == 0).sum((1, 2)).tolist() == [4, 0]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: FrameShift(-1), "std must be at least 0, got -1"),
        (lambda: TimeMask((0.3, 0.1)), r"ratio must be \(smallest, largest\), got \(0.3, 0.1\)"),
        (lambda: TimeMask((0, 2)), "ratio must be at most 1, got 2"),
        (lambda: TimeMask(0.2), "ratio must be a pair"),
        (lambda: TimeMask(fill="zero"), "fill must be a number, 'mean'"),
    ],
)
def test_wrong_arguments(build, message):
    with pytest.raises(ValueError, match=message):
        build()
