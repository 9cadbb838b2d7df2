"""Audio whose log-mel is close to given features."""

import math

import torch
from torch import Tensor
from torch.nn.functional import interpolate, pad

from sed_aug import arguments
from sed_aug.features import LogMel
from sed_aug.pictures.ruler import Ruler

_LARGEST_STEP_DB = 30.0
_DEPTH_DB = 80.0  # bands overlap, so chasing a deeper mask would pull its neighbours down
_SILENCE_DB = -200.0
_DITHER = 1e-5  # a gain can make nothing of digital silence


def resynthesise(decibels: Tensor, mel: LogMel, start: Tensor, rounds: int = 40) -> Tensor:
    """`start` (N,), filtered again and again until `mel` finds `decibels` (F, T) in it.

    Each round measures every band and frame with `mel` itself, and applies the difference as a
    gain to the short-time spectrum. What bands do not hold, the phase and the detail within a
    band, comes from `start`. Frequencies that no band covers are left out.
    """
    arguments.integer("rounds", rounds, low=1)
    hop, samples = mel.hop_length, len(start)
    frames = min(decibels.shape[-1], mel.frame_count(samples))
    if frames == 0:
        return torch.zeros_like(start)
    floor = max(float(decibels.max()) - _DEPTH_DB, _SILENCE_DB)
    target = decibels[:, :frames].clamp(min=floor)
    window = torch.hann_window(max(mel.win_length, 2 * hop), device=start.device)
    size = max(mel.n_fft, len(window))
    weights = interpolate(mel.filters[None], size // 2 + 1, mode="linear", align_corners=True)[0].T
    covered = weights.any(dim=1, keepdim=True)
    weights = (weights / weights.sum(dim=1, keepdim=True)).where(covered, 0)
    # Zeros ahead of the clip bring these centred frames onto those of any framing.
    first_frame = Ruler.of(mel).first_frame
    skipped = math.ceil(first_frame)
    lead = round((skipped - first_frame) * hop)

    noise = torch.randn(samples, generator=torch.Generator().manual_seed(0))
    audio = start + _DITHER * noise.to(start.device)
    for _ in range(rounds):
        heard = mel.scale.to_db(mel(audio[None])[0])[0, :, :frames].clamp(min=floor)
        missing = (target - heard).clamp(-_LARGEST_STEP_DB, _LARGEST_STEP_DB)
        padded = pad(audio, (lead, hop))
        bins = torch.stft(
            padded, size, hop, len(window), window, pad_mode="constant", return_complex=True
        )
        missing = pad(missing, (skipped, bins.shape[-1] - frames - skipped), "replicate")
        bins *= 10 ** (weights @ missing / 20) * covered
        audio = torch.istft(bins, size, hop, len(window), window, length=lead + samples)[lead:]
    return audio
