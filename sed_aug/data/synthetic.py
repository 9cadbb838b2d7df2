"""Scenes of generated sounds, which need no download."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sed_aug import arguments
from sed_aug.data.corpus import SPLITS, Corpus
from sed_aug.data.scenes import SceneMixer, Sounds
from sed_aug.data.synthesis import EVENT_CLASSES, SAMPLE_RATE, Synthesiser, ambience
from sed_aug.limits import MAX_SOUNDS_PER_CLASS

_FADE_SECONDS = 0.005
_LEVEL_DB = (-45, -25)  # RMS; the mixer sets each event's level against the background's


@dataclass(frozen=True)
class GeneratedSound:
    synthesiser: Synthesiser
    duration: float
    seed: int

    def part(self, start: float, duration: float, sample_rate: int) -> Tensor:
        rng = np.random.default_rng(self.seed)
        time = np.arange(max(round(self.duration * SAMPLE_RATE), 2)) / SAMPLE_RATE
        fade = (np.minimum(time, self.duration - time) / _FADE_SECONDS).clip(max=1)
        signal = self.synthesiser(rng, time) * fade
        signal *= 10 ** (rng.uniform(*_LEVEL_DB) / 20) / signal.std()
        if sample_rate != SAMPLE_RATE:
            import soxr

            signal = soxr.resample(signal, SAMPLE_RATE, sample_rate)
        first = round(start * sample_rate)
        return torch.from_numpy(signal[first : first + round(duration * sample_rate)]).float()


def synthetic_scenes(sounds_per_class: int = 30, **mixing: Any) -> Corpus:
    """Scenes of ten classes of generated sounds. No sound is in two splits.

    Args:
        sounds_per_class: how many different sounds of each class, and backgrounds, a split has.
        mixing: the arguments of `SceneMixer`.
    """
    mixer = SceneMixer(**mixing)
    count = arguments.integer("sounds_per_class", sounds_per_class, 1, MAX_SOUNDS_PER_CLASS)

    def split_sounds(split: str) -> Sounds:
        rng = np.random.default_rng(
            np.random.SeedSequence(mixer.seed).spawn(3)[SPLITS.index(split)]
        )

        def several(synthesiser: Synthesiser, seconds: tuple[float, float]) -> list[GeneratedSound]:
            return [
                GeneratedSound(synthesiser, rng.uniform(*seconds), int(rng.integers(2**63)))
                for _ in range(count)
            ]

        events = {name: several(*event_class) for name, event_class in EVENT_CLASSES.items()}
        return Sounds(events, several(ambience, (mixer.duration, mixer.duration)))

    return mixer.corpus(list(EVENT_CLASSES), {split: split_sounds(split) for split in mixer.scenes})
