import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from sed_aug import ops

REAL, IMAG = np.random.default_rng(0).standard_normal((2, 3, 4, 7))


@pytest.mark.parametrize("name", ["fft", "ifft", "fft2", "ifft2"])
def test_complex_transforms_match_numpy(name):
    result = getattr(ops, name)((REAL, IMAG))
    assert_allclose(torch.complex(*result), getattr(np.fft, name)(REAL + 1j * IMAG), atol=1e-12)


@pytest.mark.parametrize("fft_length", [None, 1, 4, 7, 16, 17])
def test_real_transforms_match_numpy(fft_length):
    spectrum = torch.complex(*ops.rfft(REAL, fft_length))
    assert_allclose(spectrum, np.fft.rfft(REAL, fft_length), atol=1e-12)
    expected = np.fft.irfft(REAL + 1j * IMAG, fft_length)
    assert_allclose(ops.irfft((REAL, IMAG), fft_length), expected, atol=1e-12)


def test_parts_of_two_precisions_give_the_wider():
    assert ops.fft((REAL.astype(np.float32), IMAG))[0].dtype == torch.float64


def test_empty_batches_stay_empty():
    empty = torch.zeros(0, 3, 6)
    assert ops.fft((empty, empty))[0].shape == (0, 3, 6)
    assert ops.ifft2((empty, empty))[1].shape == (0, 3, 6)
    assert ops.rfft(empty)[0].shape == (0, 3, 4)
    assert ops.irfft((empty, empty)).shape == (0, 3, 10)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ops.fft(REAL[:2]), ValueError, r"\(real, imag\) pair"),
        (lambda: ops.fft((REAL,)), ValueError, r"\(real, imag\) pair"),
        (lambda: ops.fft(([1.0], [1.0, 2.0])), ValueError, r"\(1,\) and \(2,\)"),
        (lambda: ops.fft(([], [])), ValueError, "nothing to transform"),
        (lambda: ops.fft2(([1.0], [1.0])), ValueError, "at least 2-D"),
        (lambda: ops.rfft(REAL + 1j), TypeError, "x must be real"),
        (lambda: ops.rfft([]), ValueError, "too short"),
        (lambda: ops.rfft(REAL, 0), ValueError, "fft_length.*0"),
        (lambda: ops.irfft(([1.0], [0.0])), ValueError, "too short"),
    ],
)
def test_wrong_input(call, error, message):
    with pytest.raises(error, match=message):
        call()
