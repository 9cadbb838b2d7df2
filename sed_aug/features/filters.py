"""The fixed parts of a front end, in float32 whatever torch's default dtype is."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.nn.functional as F
from torch import Tensor

from sed_aug import arguments
from sed_aug.ops.spectral import WINDOWS


def analysis_window(name: str | None, length: int, periodic: bool) -> Tensor:
    if name is None:
        return torch.ones(length, dtype=torch.float32)
    if arguments.choice("window", name, (*WINDOWS, "povey")) == "povey":
        return analysis_window("hann", length, periodic) ** 0.85
    return WINDOWS[name](length, periodic=bool(periodic), dtype=torch.float32)


def mel_filters(
    sample_rate: int,
    n_fft: int,
    n_mels: int,
    f_min: float,
    f_max: float | None,
    mel_scale: str,
    norm: str | None,
) -> Tensor:
    """Triangular bands, (n_mels, n_fft // 2 + 1)."""
    from torchaudio.functional import melscale_fbanks

    nyquist = sample_rate / 2
    f_max = nyquist if f_max is None else arguments.number("f_max", f_max, 0, nyquist)
    if arguments.number("f_min", f_min, low=0) >= f_max:
        raise ValueError(f"f_min must be below f_max ({f_max}), got {f_min}")
    arguments.choice("mel_scale", mel_scale, ("slaney", "htk", "kaldi"))
    if norm not in ("slaney", None):
        raise ValueError(f"norm must be 'slaney' or None, got {norm!r}")
    if mel_scale == "kaldi":
        if norm is not None:
            raise ValueError(f"norm must be None with mel_scale 'kaldi', got {norm!r}")
        return _kaldi_filters(sample_rate, n_fft, n_mels, f_min, f_max)

    # torchaudio spreads bins up to half the rate. An odd FFT has every other bin of one twice
    # its size, and so stops short of that.
    step = 1 + n_fft % 2
    bins = step * n_fft // 2 + 1
    with _float32_by_default():
        bands = melscale_fbanks(bins, f_min, f_max, n_mels, sample_rate, norm, mel_scale)
    return bands[::step].T.contiguous()


def _kaldi_filters(sample_rate: int, n_fft: int, n_mels: int, f_min: float, f_max: float) -> Tensor:
    """Triangles in mels, where the others are triangles in Hz. The last bin has no weight."""
    from torchaudio.compliance.kaldi import get_mel_banks

    if n_fft % 2 or n_mels < 4:
        raise ValueError(
            f"mel_scale 'kaldi' needs an even n_fft and 4 or more n_mels, got {n_fft} and {n_mels}"
        )
    unwarped = {"vtln_low": 0.0, "vtln_high": 0.0, "vtln_warp_factor": 1.0}
    with _float32_by_default():
        bands, _ = get_mel_banks(n_mels, n_fft, sample_rate, f_min, f_max, **unwarped)
    return F.pad(bands, (0, 1))


@contextmanager
def _float32_by_default() -> Iterator[None]:
    """torchaudio takes no dtype, and Lightning's true half precision changes the default one."""
    default_dtype = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        yield
    finally:
        torch.set_default_dtype(default_dtype)
