import numpy as np
import pytest
import scipy.signal
import torch
from numpy.testing import assert_allclose

from sed_aug import ops

SIZES = [(400, 160, 512), (64, 16, 64), (33, 7, 33), (20, 5, 33), (21, 10, 32)]


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def envelope(frames, size, stride, fft_length, window, center, samples):
    weights = scipy.signal.get_window(window or "boxcar", size)
    total = np.zeros(frames * stride + fft_length + samples)
    for frame in range(frames):
        first = frame * stride + (fft_length - size) // 2
        total[first : first + size] += weights**2
    return total[fft_length // 2 if center else 0 :][:samples]


@pytest.mark.parametrize("center", [True, False])
@pytest.mark.parametrize("window", ["hann", "hamming", None])
@pytest.mark.parametrize(("size", "stride", "fft_length"), SIZES)
def test_stft_matches_librosa(size, stride, fft_length, window, center):
    librosa = pytest.importorskip("librosa")
    x = noise(2, 3, 1501)
    real, imag = ops.stft(x, size, stride, fft_length, window, center)
    expected = librosa.stft(
        x,
        n_fft=fft_length,
        hop_length=stride,
        win_length=size,
        window=window or "boxcar",
        center=center,
        pad_mode="reflect",
    )
    assert_allclose(torch.complex(real, imag), expected.swapaxes(-1, -2), atol=1e-10)


@pytest.mark.parametrize("center", [True, False])
def test_istft_of_an_altered_spectrum_matches_librosa(center):
    librosa = pytest.importorskip("librosa")
    real, imag = noise(2, 12, 257)
    expected = librosa.istft(
        (real + 1j * imag).T, hop_length=160, win_length=400, window="hamming", center=center
    )
    result = ops.istft((real, imag), 400, 160, 512, window="hamming", center=center)
    assert_allclose(result, expected, atol=1e-10)


@pytest.mark.parametrize("seed", range(60))
def test_round_trip_with_random_arguments(seed):
    rng = np.random.default_rng(seed)
    size = int(rng.integers(4, 200))
    stride = int(rng.integers(1, size))
    fft_length = size + int(rng.choice([0, rng.integers(1, 60)]))
    window = ["hann", "hamming", None][seed % 3]
    center = bool(rng.integers(2))
    dtype, tolerance = [(np.float32, 1e-5), (np.float64, 1e-12)][seed % 2]
    samples = int(rng.integers(1 if center else fft_length, 900))
    x = rng.uniform(-1, 1, (*rng.integers(1, 4, rng.integers(4)), samples)).astype(dtype)

    spectrum = ops.stft(x, size, stride, fft_length, window, center)
    back = ops.istft(spectrum, size, stride, fft_length, samples, window, center).numpy()

    weight = envelope(spectrum[0].shape[-2], size, stride, fft_length, window, center, samples)
    assert (back.shape, back.dtype) == (x.shape, x.dtype)
    assert_allclose(back[..., weight > 1e-3], x[..., weight > 1e-3], atol=tolerance, rtol=0)
    assert not back[..., weight == 0].any()
    assert np.isfinite(back).all()


@pytest.mark.parametrize("center", [True, False])
@pytest.mark.parametrize("window", ["hann", None])
def test_round_trip_of_loud_noise_reaches_the_edges(window, center):
    x = noise(16, 4000).astype(np.float32)
    spectrum = ops.stft(x, 400, 160, 512, window, center)
    back = ops.istft(spectrum, 400, 160, 512, 4000, window, center).numpy()
    reached = envelope(spectrum[0].shape[-2], 400, 160, 512, window, center, 4000) > 1e-3
    assert reached.all() == center
    assert_allclose(back[:, reached], x[:, reached], atol=1e-5, rtol=0)


def test_a_window_of_values_is_used_as_given():
    x, weights = noise(64), scipy.signal.get_window("blackman", 16)
    real, imag = ops.stft(x, 16, 4, 16, torch.tensor(weights), center=False)
    assert_allclose(torch.complex(real, imag)[2], np.fft.rfft(x[8:24] * weights), atol=1e-12)
    back = ops.istft((real, imag), 16, 4, 16, window=weights, center=False)
    assert back[0] == 0  # Blackman's first value is rounding noise, not an envelope.
    assert_allclose(back[1:], x[1:], atol=1e-10)


@pytest.mark.parametrize("samples", [1, 2, 3, 8, 9])
def test_a_short_signal_is_reflected_as_often_as_it_takes(samples):
    x = noise(samples)
    expected = ops.stft(np.pad(x, 8, "reflect"), 16, 4, 16, center=False)
    torch.testing.assert_close(ops.stft(x, 16, 4, 16), expected)


@pytest.mark.parametrize(("length", "expected"), [(None, 96), (0, 0), (50, 50), (500, 500)])
def test_istft_returns_exactly_the_length(length, expected):
    x = noise(100)
    back = ops.istft(ops.stft(x, 32, 8, 32), 32, 8, 32, length)
    assert back.shape == (expected,)
    assert_allclose(back[:100], x[:expected], atol=1e-12)
    assert not back[112:].any()


@pytest.mark.parametrize(("window", "stride"), [("hann", 16), ("hamming", 17), (None, 20)])
@pytest.mark.parametrize("center", [True, False])
def test_gaps_are_an_error(window, stride, center):
    spectrum = ops.stft(noise(200), 16, stride, 32, window, center)
    with pytest.raises(ValueError, match=f"sequence_stride={stride} leaves gaps"):
        ops.istft(spectrum, 16, stride, 32, window=window, center=center)


def test_windows_that_only_touch_leave_no_gap():
    x = noise(64)
    spectrum = ops.stft(x, 16, 16, 16, None, False)
    assert_allclose(ops.istft(spectrum, 16, 16, 16, window=None, center=False), x, atol=1e-12)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_does_not_blow_up_under_a_thin_envelope(dtype):
    x = torch.tensor(noise(8192) / 4).to(dtype)
    back = ops.istft(ops.stft(x, 2048, 512, 2048, center=False), 2048, 512, 2048, center=False)
    assert back.abs().max() < 2 * x.abs().max()
    torch.testing.assert_close(back[512:-512], x[512:-512], atol=0.02, rtol=0)


def test_an_empty_batch_stays_empty():
    spectrum = ops.stft(torch.zeros(2, 0, 64), 16, 4, 16)
    assert spectrum[0].shape == (2, 0, 17, 9)
    assert ops.istft(spectrum, 16, 4, 16).shape == (2, 0, 64)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"window": "blackman"}, ValueError, "window.*'blackman'"),
        ({"window": np.ones(15)}, ValueError, r"window.*16.*\(15,\)"),
        ({"fft_length": 15}, ValueError, "fft_length.*16.*15"),
        ({"sequence_stride": 0}, ValueError, "sequence_stride.*0"),
        ({"sequence_length": 16.0}, TypeError, "sequence_length.*16.0"),
    ],
)
def test_wrong_arguments(changes, error, message):
    options = {"sequence_length": 16, "sequence_stride": 4, "fft_length": 16} | changes
    with pytest.raises(error, match=message):
        ops.stft(noise(64), **options)
    with pytest.raises(error, match=message):
        ops.istft(tuple(noise(2, 5, 9)), **options)


def test_wrong_signals_and_spectra():
    with pytest.raises(ValueError, match=r"at least 16 samples.*\(15,\)"):
        ops.stft(noise(15), 16, 4, 16, center=False)
    with pytest.raises(ValueError, match=r"\(0,\)"):
        ops.stft([], 16, 4, 16)
    with pytest.raises(ValueError, match=r"9 bins.*\(5, 8\)"):
        ops.istft(tuple(noise(2, 5, 8)), 16, 4, 16)
    with pytest.raises(ValueError, match=r"length.*-1"):
        ops.istft(tuple(noise(2, 5, 9)), 16, 4, 16, length=-1)
    with pytest.raises(ValueError, match="all zeros"):
        ops.istft(tuple(noise(2, 5, 9)), 16, 4, 16, window=np.zeros(16))
