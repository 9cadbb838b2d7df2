"""Where the frames of features lie in time, and their bands in frequency."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn

from sed_aug.features import LogMel


class Ruler(NamedTuple):
    """The units of a picture's axes. Where one is None, the axis counts frames or bands.

    Args:
        frame_seconds: from one frame to the next.
        band_hertz: the middle of each band.
        first_frame: the middle of frame 0, in frames from the clip's start.
    """

    frame_seconds: float | None = None
    band_hertz: Sequence[float] | None = None
    first_frame: float = 0.5

    @classmethod
    def of(cls, front_end: object) -> "Ruler":
        """From the first `LogMel`, or torchaudio `MelSpectrogram`, in `front_end`."""
        part: Any
        for part in front_end.modules() if isinstance(front_end, nn.Module) else ():
            if isinstance(part, LogMel):
                filters, lead = part.filters, part.win_length / 2 * (part.framing == "kaldi")
            elif type(part).__name__ == "MelSpectrogram" and hasattr(part, "mel_scale"):
                filters, lead = part.mel_scale.fb.T, part.n_fft / 2 * (not part.spectrogram.center)
            else:
                continue
            hertz = _centres(filters) * part.sample_rate / part.n_fft
            return cls(part.hop_length / part.sample_rate, hertz.tolist(), lead / part.hop_length)
        return cls()


def _centres(filters: Tensor) -> np.ndarray:
    """In bins. Taken from the weights themselves, and so true for any mel scale."""
    weights = filters.detach().cpu().double().numpy()
    filled = np.flatnonzero(weights.any(axis=1))  # a narrow band can fall between two bins
    centres = weights[filled] @ np.arange(weights.shape[1]) / weights[filled].sum(axis=1)
    return np.interp(np.arange(len(weights)), filled, centres)
