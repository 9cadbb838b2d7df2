"""An event of one label frame keeps a label for as long as it can be heard."""

import pytest
import torch

import sed_aug
from sed_aug import Batch
from sed_aug.consistency import follow, invert
from tests.augment.batches import rng, valid

STEPS = {
    "stretch at 1.2": sed_aug.TimeStretch((1.2, 1.2)),
    "stretch": sed_aug.TimeStretch((0.6, 1.8)),
    "crop": sed_aug.RandomResizeCrop(freq_scale=(1, 1)),
    "warp": sed_aug.TimeWarp(0.2),
    "shift": sed_aug.FrameShift(),
    "mask": sed_aug.TimeMask(),
    "masks": sed_aug.SpecAugment(freq_masks=0),
    "cutmix": sed_aug.CutMix((0.5, 0.95), "hard"),
}
# frames of the features, of the labels, and of labels that the grid of masks does not follow
RATES = [(160, 40, 40), (126, 31, 50), (101, 25, 7), (40, 40, 13), (30, 47, 60)]
CLIPS = 12


def marked(frames, size, seed):
    """Label frame k is an event of class k, which sounds in channel k. Odd clips are silent."""
    middles = (torch.arange(frames, dtype=torch.float64) + 0.5) * size / frames
    sound = (middles - 1e-9).long() == torch.arange(size)[:, None]
    loud = (torch.arange(CLIPS) % 2 == 0)[:, None, None]
    lengths = rng(seed).integers(frames // 2, frames + 1, CLIPS) if seed else None
    return (sound & loud).float()[:, :, None], torch.eye(size, dtype=torch.bool) & loud, lengths


@pytest.mark.parametrize("name", STEPS)
@pytest.mark.parametrize(("frames", "grid", "other"), RATES)
def test_what_is_heard_keeps_a_label_near_it(name, frames, grid, other):
    for seed, size in enumerate([grid, grid, other, other]):
        features, labels, lengths = marked(frames, size, seed % 2 * seed)
        batch = Batch(
            features,
            "power",
            lengths,
            strong=torch.zeros(CLIPS, 1, grid),
            extra_strong={"events": labels},
            extra_weak={"events": labels.any(-1)},
        )
        out = STEPS[name](batch, rng(seed))
        labels = out.extra_strong["events"]
        assert labels.dtype == torch.bool
        labels = labels & valid(out, labels)
        loudest, when = (out.features * valid(out, out.features))[:, :, 0].max(-1)
        heard = loudest > 0.5
        assert labels.any(-1)[heard].all()
        assert out.extra_weak["events"][heard].all()
        # The loudest moment is within a frame of the coarser stream from one of the label's frames.
        gaps = (
            (when[..., None] + 0.5) / frames - (torch.arange(size) + 0.5) / size
        ).abs() - 0.5 / size
        nearest = gaps.masked_fill(~labels, 1).amin(-1)
        if name != "shift":  # which can wrap them to opposite ends
            assert (nearest[heard] <= 1 / min(frames, size)).all()


@pytest.mark.parametrize("rate", [0.7, 1.2, 1.5])
def test_long_events_do_not_grow(rate):
    """Class k starts at frame k, and lasts for 10 frames."""
    events = torch.ones(60, 100).triu().tril(9)
    batch = Batch(torch.zeros(1, 2, 400), "power", strong=events[None], embeddings=events[None])
    out = sed_aug.TimeStretch((rate, rate))(batch)
    assert torch.equal(out.strong, out.embeddings)
    assert (out.strong[0].argmax(-1) - torch.arange(60) / rate).abs().max() < 1


@pytest.mark.parametrize("dtype", [torch.float16, torch.int64, torch.uint8])
def test_a_train_of_clicks_keeps_every_click(dtype):
    clicks = (torch.arange(120) % 4 == torch.arange(4)[:, None]).to(dtype)
    out = sed_aug.TimeStretch((1.2, 1.2))(
        Batch(torch.zeros(1, 2, 480), "power", strong=clicks[None])
    )
    assert out.strong.dtype == dtype
    assert out.strong[0].sum(-1).tolist() == [30] * 4


def test_a_change_of_speed_keeps_every_event():
    batch = Batch(
        waveform=torch.ones(4, 4000), sample_rate=16000, strong=torch.eye(50).repeat(4, 1, 1)
    )
    assert (sed_aug.SpeedChange((1.1, 1.3))(batch, rng()).strong.amax(-1) == 1).all()


@pytest.mark.parametrize("name", ["stretch", "crop", "warp", "mask"])
def test_invert_finds_each_event_where_follow_put_it(name):
    batch = Batch(torch.zeros(CLIPS, 2, 126), "power", rng().integers(60, 127, CLIPS))
    params, events = STEPS[name].sample(batch, rng()), torch.eye(31).repeat(CLIPS, 1, 1)
    moved = follow(events, params, batch)
    restored, survives = invert(moved, params, batch)
    assert torch.equal(survives, (moved * valid(batch, moved)).any(-1))
    assert torch.equal(restored.diagonal(0, 1, 2), survives.float())
