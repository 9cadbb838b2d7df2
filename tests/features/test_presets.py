"""The presets against pipelines built from torchaudio and librosa."""

import warnings

import pytest
import torch
import torch.nn.functional as F
from numpy.testing import assert_allclose

from sed_aug.features import PRESETS, LogMel, load_audio
from tests.features.test_log_mel import noise
from tests.optional import import_torchaudio


def kaldi():
    return import_torchaudio().compliance.kaldi


def panns(clip):
    librosa = pytest.importorskip("librosa")
    bands = {"n_mels": 64, "fmin": 50, "fmax": 14000}
    mel = librosa.feature.melspectrogram(
        y=clip.numpy(), sr=32000, n_fft=1024, hop_length=320, pad_mode="reflect", **bands
    )
    return librosa.power_to_db(mel, amin=1e-10, top_db=None)


def passt(clip):
    emphasised = F.conv1d(clip[None], torch.tensor([[[-0.97, 1]]]))[0]
    spectrogram = import_torchaudio().transforms.Spectrogram(
        1024, 800, 320, wkwargs={"periodic": False}
    )
    bands, _ = kaldi().get_mel_banks(128, 1024, 32000, 0, 15000, 100, -500, 1)
    return ((bands @ spectrogram(emphasised)[:-1] + 1e-5).log() + 4.5) / 5


def ast(clip):
    fbank = kaldi().fbank(clip[None], htk_compat=True, window_type="hanning", num_mel_bins=128)
    return (fbank.T + 4.2677393) / (2 * 4.5689974)


def beats(clip):
    return (kaldi().fbank(clip[None] * 2**15, num_mel_bins=128).T - 15.41663) / (2 * 6.55582)


def atst(clip):
    mel = import_torchaudio().transforms.MelSpectrogram(
        16000, 1024, 1024, 160, 60, 7800, n_mels=64
    )(clip)
    db = import_torchaudio().transforms.AmplitudeToDB("power", top_db=80)(mel).clamp(-50, 80)
    return (db + 79.6482) / (50.6842 + 79.6482) * 2 - 1


PIPELINES = [panns, passt, ast, beats, atst]


def tolerance(front):
    return 0.02 * front.scale.slope


@pytest.mark.parametrize("pipeline", PIPELINES)
def test_a_padded_batch_equals_the_published_pipeline_clip_by_clip(pipeline, backend):
    front, lengths = LogMel.preset(pipeline.__name__, backend=backend), [9000, 6400, 6401, 4399]
    waveforms = (noise(4, 9000) + 0.02) * torch.tensor([[1], [1e-4], [1e4], [3]])
    waveforms[:, 1500:3200] = 0
    waveforms[torch.arange(9000) >= torch.tensor(lengths)[:, None]] = torch.nan
    features, frames = front(waveforms, lengths)
    for clip, length, result, valid in zip(waveforms, lengths, features, frames, strict=True):
        assert_allclose(result[:, :valid], pipeline(clip[:length]), atol=tolerance(front))


@pytest.mark.parametrize("pipeline", PIPELINES)
def test_speech_equals_the_published_pipeline(real_data, pipeline, backend):
    front = LogMel.preset(pipeline.__name__, backend=backend)
    speech = load_audio(real_data / "audio_formats" / "198-209-0000.hq.ogg", front.sample_rate)
    errors = (front(speech[None])[0][0] - torch.as_tensor(pipeline(speech))).abs()
    # The quietest bands of a loud frame are at the mercy of float32, in any implementation.
    assert errors.quantile(0.9999) < tolerance(front)
    assert errors.max() < 25 * tolerance(front)


@pytest.mark.parametrize(
    ("name", "rate", "bands", "frames"),
    [
        ("panns", 32000, 64, 1001),
        ("passt", 32000, 128, 1000),
        ("ast", 16000, 128, 998),
        ("beats", 16000, 128, 998),
        ("atst", 16000, 64, 1001),
    ],
)
def test_ten_seconds(name, rate, bands, frames, backend):
    front = LogMel.preset(name, backend=backend)
    features, lengths = front(noise(1, 10 * rate))
    assert (front.sample_rate, features.shape) == (rate, (1, bands, frames))
    assert lengths.tolist() == [frames] == [front.frame_count(10 * rate)]


@pytest.mark.parametrize("name", PRESETS)
def test_a_gain_on_the_features_equals_one_on_the_waveform(name, backend):
    front, waveforms = LogMel.preset(name, max_db=None, backend=backend), 10 * noise(1, 4000)
    quiet, loud = front(waveforms)[0], front(10 * waveforms)[0]
    above_floor = front.scale.to_db(quiet) > -20
    assert above_floor.float().mean() > 0.9
    gained = front.scale.gain(quiet, torch.tensor(20.0))
    assert_allclose(gained[above_floor], loud[above_floor], atol=tolerance(front))


@pytest.mark.parametrize(("samples", "frames"), [(0, 0), (399, 0), (400, 1), (559, 1), (560, 2)])
def test_kaldi_frames_lie_inside_the_clip(samples, frames, backend):
    features, lengths = LogMel.preset("ast", backend=backend)(noise(1, samples))
    assert features.shape[-1] == lengths.item() == frames


def test_other_kaldi_settings_equal_fbank(backend):
    bands = {"n_mels": 40, "f_min": 100, "f_max": 7000, "mean": 0, "std": 1}
    frames = {"win_length": 330, "hop_length": 200, "window": "hamming", "preemphasis": 0.5}
    clip = noise(1, 9000) + 0.3
    bands_there = {"num_mel_bins": 40, "low_freq": 100, "high_freq": 7000}
    frames_there = {"frame_length": 20.625, "frame_shift": 12.5, "window_type": "hamming"}
    expected = kaldi().fbank(clip, preemphasis_coefficient=0.5, **bands_there, **frames_there)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        front = LogMel.preset("ast", **bands, **frames, backend=backend)
    assert front.scale == "ln"
    assert_allclose(front(clip)[0][0], expected.T, atol=1e-3)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"norm": "slaney"}, "norm.*'slaney'"),
        ({"n_fft": 525}, "n_fft.*525"),
        ({"n_mels": 3}, "n_mels.*3"),
    ],
)
def test_what_kaldis_bands_cannot_be_is_named(overrides, message):
    with pytest.raises(ValueError, match=message):
        LogMel.preset("ast", **overrides)
