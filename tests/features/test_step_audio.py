import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from sed_aug.features import LogMel, compute_token_num, log_mel_spectrogram, padding_mels
from tests.optional import import_torchaudio


@pytest.mark.parametrize(
    ("key", "options"),
    [
        ("step_audio_128", {}),
        ("step_audio_80", {"n_mels": 80}),
        ("whisper_80", {"n_mels": 80, "padding": 0}),
    ],
)
@pytest.mark.parametrize("kind", [np.asarray, np.float64, torch.tensor])
def test_features_match_the_reference(reference, key, options, kind):
    features = log_mel_spectrogram(kind(reference["audio"]), **options)
    torch.testing.assert_close(features.numpy(), reference[key], atol=1e-4, rtol=0)


@pytest.mark.parametrize("rate", [8000, 16000, 22050, 44100, 48000])
def test_a_path_gives_the_first_channel_through_torchaudios_resampler(write_audio, rate):
    stereo = np.random.default_rng(0).uniform(-1, 1, (9000, 2)).astype(np.float32)
    first = import_torchaudio().functional.resample(torch.tensor(stereo[:, 0]), rate, 16000)
    path = write_audio(stereo, rate)
    features = log_mel_spectrogram(path)
    # torchaudio rounds its filter's positions to float32. 0.001 is 0.04 dB.
    torch.testing.assert_close(features, log_mel_spectrogram(first), atol=1e-3, rtol=0)
    with torch.autocast("cpu"):
        assert torch.equal(log_mel_spectrogram(str(path)), features)


def test_an_empty_file_gives_two_silent_frames(write_audio):
    features = log_mel_spectrogram(write_audio(np.zeros(0), 8000))
    assert torch.equal(features, torch.full((128, 2), -1.5))


def test_gradients_flow_after_a_call_in_inference_mode():
    audio = torch.linspace(-1, 1, 800, requires_grad=True)
    with torch.inference_mode():
        log_mel_spectrogram(audio, n_mels=17)
    log_mel_spectrogram(audio, n_mels=17).sum().backward()
    assert audio.grad.any()


def test_padding_mels():
    mels = [torch.ones(2, 4), np.full((2, 1), 2, np.float32)]
    batch, lengths = padding_mels(mels)
    assert batch[:, 0].tolist() == [[1, 1, 1, 1], [2, 0, 0, 0]]
    assert (lengths.tolist(), lengths.dtype) == ([2, 0], torch.int32)
    batch, lengths = padding_mels(mels, padding_frames=0, pad_value=-1.5)
    assert batch[1, 1].tolist() == [2, -1.5, -1.5, -1.5]
    assert lengths.tolist() == [4, 1]


def test_the_functions_and_the_preset_make_the_same_batch(reference):
    audio, lengths = torch.tensor(reference["audio"]), [12345, 5000, 100]
    expected = padding_mels([log_mel_spectrogram(audio[:length]) for length in lengths])
    result = LogMel.preset("step_audio")(audio.expand(3, -1), lengths)
    torch.testing.assert_close(result, expected, check_dtype=False)


def test_token_counts_match_the_reference(reference):
    assert_array_equal(compute_token_num(torch.tensor(reference["frames"])), reference["tokens"])
    counts = [compute_token_num(frames) for frames in reference["frames"].tolist()]
    assert counts == reference["tokens"].tolist()
    assert {type(count) for count in counts} == {int}


def test_too_few_frames_make_no_token():
    assert [compute_token_num(frames) for frames in range(6)] == [0, 0, 0, 0, 0, 1]
    assert compute_token_num(torch.arange(6)).tolist() == [0, 0, 0, 0, 0, 1]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: log_mel_spectrogram(np.zeros(800, np.int16)), TypeError, "audio.*int16"),
        (lambda: log_mel_spectrogram(np.zeros((2, 800))), ValueError, r"audio.*\(2, 800\)"),
        (lambda: log_mel_spectrogram(np.zeros(800), padding=-1), ValueError, "padding.*-1"),
        (lambda: padding_mels([]), ValueError, "mels"),
        (lambda: padding_mels([np.ones(3)]), ValueError, r"mels.*\(3,\)"),
        (lambda: padding_mels([np.ones((2, 3)), np.ones((4, 3))]), ValueError, r"\(4, 3\)"),
        (lambda: compute_token_num(-1), ValueError, "frames.*-1"),
        (lambda: compute_token_num(torch.ones(2)), TypeError, "frames.*float32"),
    ],
)
def test_wrong_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.gpu
def test_features_are_computed_on_the_device_asked_for(reference):
    features = log_mel_spectrogram(reference["audio"], device="cuda")
    assert features.is_cuda
    assert_allclose(features.cpu(), reference["step_audio_128"], atol=1e-3)
