"""Audio files as sources of clips."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from sed_aug.features import audio_info, load_audio


@dataclass(frozen=True)
class AudioFile:
    path: Path
    duration: float

    @classmethod
    def checked(cls, path: Path, decode: bool = True) -> AudioFile:
        """Reads the header and, with `decode`, every sample, so that a bad file fails now."""
        info = audio_info(path)
        # The header of a file that was cut short can promise more than there is.
        samples = len(load_audio(path, target_rate=None)) if decode else info.samples
        if not samples:
            raise ValueError(f"{path} holds no samples")
        return cls(path, samples / info.sample_rate)

    def load(self, sample_rate: int) -> Tensor:
        return load_audio(self.path, sample_rate)
