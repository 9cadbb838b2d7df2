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
        if not info.samples:
            raise ValueError(f"{path} holds no samples")
        if decode:
            load_audio(path, target_rate=None)
        return cls(path, info.duration)

    def load(self, sample_rate: int) -> Tensor:
        return load_audio(self.path, sample_rate)
