import numpy as np
import pytest
import torch

pytest.importorskip("matplotlib")

from sed_aug import Batch, Compose, FilterAugment, FrequencyMask, FrequencyShift, LogMel, TimeMask
from sed_aug.features.presets import PRESETS
from sed_aug.pictures import resynthesise

pytestmark = pytest.mark.filterwarnings("ignore:.*mel bands lie between")


def sweeps_in_noise(rate):
    time = torch.arange(rate) / rate
    sweep = torch.sin(2 * torch.pi * (500 * time + 1500 * time**2)) * (time * 4 % 1 < 0.6)
    return 0.1 * sweep + 0.005 * torch.randn(rate, generator=torch.Generator().manual_seed(1))


def decibels(mel, audio):
    features, frames = mel(audio[None])
    return mel.scale.to_db(features)[0, :, : frames[0]]


@pytest.mark.parametrize("name", PRESETS)
def test_the_log_mel_of_the_audio_is_close_to_the_augmented_features(name):
    mel = LogMel.preset(name, backend="torch")
    audio = sweeps_in_noise(mel.sample_rate)
    clean = decibels(mel, audio)
    chain = Compose([FrequencyShift(), FilterAugment((-12, 12)), TimeMask(), FrequencyMask()])
    target = chain(Batch(clean[None], "db"), np.random.default_rng(0), backend="torch").features[0]
    heard = target > target.max() - 50
    errors = (decibels(mel, resynthesise(target, mel, audio)) - target).abs()[heard]
    assert (clean - target).abs()[heard].median() > 3
    assert errors.median() < 1
    assert errors.quantile(0.9) < (5 if name == "step_audio" else 3)  # its low bands share bins


@pytest.mark.parametrize(
    "options",
    [{}, {"compression": None, "power": 1}, {"n_fft": 255, "hop_length": 300, "n_mels": 20}],
)
def test_a_gain_on_features_is_that_gain_on_the_waveform(options):
    mel, audio = LogMel(**options, backend="torch"), sweeps_in_noise(16000)
    louder = resynthesise(decibels(mel, audio) + 20, mel, audio)
    assert (louder - 10 * audio).norm() < 0.02 * (10 * audio).norm()


def test_silence_and_clips_of_a_few_samples():
    mel = LogMel(compression=None, backend="torch")
    assert resynthesise(torch.full((64, 3), -torch.inf), mel, torch.ones(400)).abs().max() < 1e-6
    assert resynthesise(torch.zeros(64, 1), mel, torch.zeros(5)).isfinite().all()
    assert resynthesise(torch.zeros(64, 0), mel, torch.zeros(0)).shape == (0,)
