"""The fixed parts of a front end, in float32 whatever torch's default dtype is."""

import torch
from torch import Tensor

from sed_aug import arguments
from sed_aug.ops.spectral import WINDOWS


def analysis_window(name: str | None, length: int, periodic: bool) -> Tensor:
    if name is None:
        return torch.ones(length, dtype=torch.float32)
    build = WINDOWS[arguments.choice("window", name, WINDOWS)]
    return build(length, periodic=bool(periodic), dtype=torch.float32)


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
    arguments.choice("mel_scale", mel_scale, ("slaney", "htk"))
    if norm not in ("slaney", None):
        raise ValueError(f"norm must be 'slaney' or None, got {norm!r}")

    # torchaudio spreads bins up to half the rate. An odd FFT has every other bin of one twice
    # its size, and so stops short of that.
    step = 1 + n_fft % 2
    bins = step * n_fft // 2 + 1
    # torchaudio takes no dtype, and Lightning's true half precision changes the default one.
    default_dtype = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        bands = melscale_fbanks(bins, f_min, f_max, n_mels, sample_rate, norm, mel_scale)
    finally:
        torch.set_default_dtype(default_dtype)
    return bands[::step].T.contiguous()
