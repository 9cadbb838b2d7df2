import pytest
import torch

import sed_aug
from sed_aug import Batch, Compose
from sed_aug.consistency import follow, invert
from tests.augment.batches import MAKERS, random_batch, rng, suited


def numbered(frames, lengths, signal_frames=400):
    strong = torch.arange(1.0, frames + 1).repeat(len(lengths), 1, 1)
    return Batch(torch.ones(len(lengths), 4, signal_frames), "power", lengths, strong)


@pytest.mark.parametrize("name", MAKERS)
def test_predictions_follow_a_draw_as_labels_do(name):
    for seed in range(6):
        aug = MAKERS[name](p=0.8)
        batch = suited(random_batch(seed, dtype=torch.float32), aug)
        params = aug.sample(batch, rng(seed))
        out, tags = aug.transform(batch, params), batch.extra_weak["tags"]
        torch.testing.assert_close(follow(batch.pseudo_strong, params, batch), out.pseudo_strong)
        torch.testing.assert_close(follow(tags, params, batch), out.extra_weak["tags"])


@pytest.mark.parametrize("preset", ["desed", "ast", "step_audio"])
def test_predictions_follow_through_a_front_end(preset):
    batch = Batch(
        waveform=torch.rand(40, 8000),
        lengths=rng().integers(500, 8000, 40),
        strong=torch.rand(40, 2, 12),
    )
    front_end = sed_aug.LogMel.preset(preset)
    aug = Compose([sed_aug.WaveformMixup(), front_end, sed_aug.FrameShift(), sed_aug.TimeMask()])
    params = aug.sample(batch, rng())
    torch.testing.assert_close(
        follow(batch.strong, params, batch), aug.transform(batch, params).strong
    )


def test_lengths_may_stay_on_the_cpu_and_nothing_is_read_back():
    batch = Batch(torch.empty(2, 4, 40, device="meta"), "db", [40, 9])
    params = Compose([sed_aug.Mixup(), sed_aug.TimeMask()]).sample(batch)
    predictions = torch.empty(2, 3, 10, device="meta")
    assert follow(predictions, params, batch).shape == invert(predictions, params, batch)[0].shape


def test_shifts_and_masks_invert_exactly():
    batch = numbered(100, [400, 400, 250, 37, 1])
    aug = Compose(
        [sed_aug.FrameShift(0.3), sed_aug.TimeMask(), sed_aug.Gain(), sed_aug.FrameShift(p=0.5)]
    )
    params = aug.sample(batch, rng())
    out = aug.transform(batch, params)
    restored, survives = invert(out.strong, params, batch)
    assert torch.equal(restored, batch.strong * survives[:, None])
    assert torch.equal(survives.sum(-1), ((out.strong[:, 0] > 0) & batch.valid_mask(100)).sum(-1))


@pytest.mark.parametrize(
    "aug", [sed_aug.RandomResizeCrop(), sed_aug.TimeStretch((0.6, 1.6)), sed_aug.TimeWarp(0.2)]
)
def test_resampling_inverts_to_a_frame_over_all_that_is_in_view(aug):
    batch = numbered(100, [400, 399, 250, 123] * 8)
    params = aug.sample(batch, rng())
    out = aug.transform(batch, params)
    restored, survives = invert(out.strong, params, batch)
    assert ((restored - batch.strong)[:, 0][survives].abs() <= 2).all()
    events = aug.transform(batch.replace(strong=torch.eye(100).repeat(32, 1, 1)), params).strong
    for shown, valid, kept in zip(events, batch.valid_mask(100), survives, strict=True):
        shown = shown[:, valid].any(-1).nonzero()
        assert kept.nonzero().flatten().tolist() == list(range(shown.min(), shown.max() + 1))


def test_a_span_lost_to_cutmix_does_not_survive_and_gradients_reach_the_rest():
    batch, aug = numbered(100, [400, 400]), sed_aug.CutMix((0.3, 0.3))
    predictions = torch.ones(2, 1, 100, requires_grad=True)
    restored, survives = invert(predictions, aug.sample(batch, rng()), batch)
    restored.sum().backward()
    assert survives.sum(-1).tolist() == [70, 70]
    assert torch.equal(predictions.grad[:, 0], survives.float())
