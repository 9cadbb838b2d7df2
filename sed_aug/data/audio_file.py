"""Audio files as sources of clips."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from sed_aug import arguments
from sed_aug.features import audio_info, decoded_info, load_audio, load_part


@dataclass(frozen=True)
class AudioFile:
    path: Path
    duration: float

    @classmethod
    def checked(cls, path: Path, decode: bool = True) -> AudioFile:
        """Reads the header and, with `decode`, every sample, so that a bad file fails now."""
        # The header of a file that was cut short can promise more than there is, and the length
        # of an MP3 file may be a guess from its size.
        counted = decode or Path(path).suffix.lower() == ".mp3"
        info = decoded_info(path) if counted else audio_info(path)
        if not info.samples:
            decoded_info(path)  # says what to do if only the header has none
            raise ValueError(f"{path} holds no samples")
        return cls(path, info.duration)

    def load(self, sample_rate: int) -> Tensor:
        return load_audio(self.path, sample_rate)

    def part(self, start: float, duration: float, sample_rate: int) -> Tensor:
        """The samples of `load` from `start` on, for `duration` or to the end, read by seeking."""
        if arguments.number("start", start, low=0) >= self.duration:
            return torch.empty(0, dtype=torch.float32)
        length = round(arguments.number("duration", duration, low=0) * sample_rate)
        return load_part(self.path, round(start * sample_rate), length, sample_rate)
