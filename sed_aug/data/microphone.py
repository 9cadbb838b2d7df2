"""Clips as another microphone would have recorded them."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sed_aug import arguments
from sed_aug.data.corpus import Audio, Clip, part_of

_RINGING_SECONDS = 0.25  # of silence appended, so that the clip's end does not wrap to its start


@dataclass(frozen=True)
class Filtered:
    audio: Audio
    hertz: tuple[float, ...]
    db: tuple[float, ...]

    @property
    def duration(self) -> float:
        return self.audio.duration

    def load(self, sample_rate: int) -> Tensor:
        return self._filtered(self.audio.load(sample_rate), sample_rate)

    def part(self, start: float, duration: float, sample_rate: int) -> Tensor:
        return self._filtered(part_of(self.audio, start, duration, sample_rate), sample_rate)

    def _filtered(self, samples: Tensor, sample_rate: int) -> Tensor:
        size = len(samples) + round(_RINGING_SECONDS * sample_rate)
        bins = np.fft.rfftfreq(size, 1 / sample_rate).clip(min=self.hertz[0])
        gains = 10 ** (np.interp(np.log(bins), np.log(self.hertz), self.db) / 20)
        spectrum = torch.fft.rfft(samples, size) * torch.from_numpy(gains).float()
        return torch.fft.irfft(spectrum, size)[: len(samples)]


def through_microphone(clips: Sequence[Clip], response: Sequence[Sequence[float]]) -> list[Clip]:
    """`response` is (hertz, decibels) points, joined on a log axis. Nothing is delayed."""
    if isinstance(response, str) or not isinstance(response, Sequence) or not response:
        raise ValueError(f"microphone must be a list of [hertz, decibels], got {response!r}")
    points = (arguments.pair("each point of microphone", point) for point in response)
    hertz, db = zip(
        *sorted(
            (arguments.positive("hertz", frequency), arguments.number("decibels", gain, -200, 200))
            for frequency, gain in points
        ),
        strict=True,
    )
    return [dataclasses.replace(clip, audio=Filtered(clip.audio, hertz, db)) for clip in clips]
