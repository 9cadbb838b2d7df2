"""What a front end costs in a chain, beside its own work."""

import torch

from sed_aug import Batch, Compose, FilterAugment, FrontEndStep, Gain, LogMel, WaveformGain
from sed_aug.augmenter import augmenter
from sed_aug.callbacks import AugmentCallback
from tests.augment.batches import assert_same, rng
from tests.callbacks.fitting import received


def noise(samples):
    waveform = torch.randn(3, samples, generator=torch.Generator().manual_seed(0))
    return Batch(waveform=waveform, sample_rate=16000)


def test_our_front_ends_are_probed_only_when_the_shape_changes():
    front, calls = LogMel(n_mels=16), []
    front.register_forward_pre_hook(lambda _, args: calls.append(tuple(args[0].shape)))
    chain = Compose([front, FilterAugment()])
    for samples in 800, 800, 1600:
        fresh = Compose([LogMel(n_mels=16), FilterAugment()])
        assert_same(chain(noise(samples), rng()), fresh(noise(samples), rng()))
    assert calls == [(1, 800), (3, 800), (3, 800), (1, 1600), (3, 1600)]


def test_any_other_function_may_change_its_shape_between_batches():
    bands = 4
    step = FrontEndStep(lambda audio: audio.reshape(len(audio), bands, -1), "db")
    for bands in 4, 8:
        assert Compose([step, FilterAugment()])(noise(800)).bands == bands


def test_a_callback_splits_its_chain_again_only_when_that_has_changed(monkeypatch):
    splits, split = [], augmenter.around_front_end
    monkeypatch.setattr(augmenter, "around_front_end", lambda c: splits.append(c) or split(c))
    chain = Compose([WaveformGain((0, 0))])
    callback = AugmentCallback(chain, frontend=lambda audio: audio[:, None], scale="db")
    assert [batch.mean() for batch in received([callback], torch.zeros(2, 8))] == [0, 0, 0]
    chain.augmentations.append(Gain((3, 3)))
    assert [batch.mean() for batch in received([callback], torch.zeros(2, 8))] == [3, 3, 3]
    assert len(splits) == 2
