"""Cutting long recordings into windows."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from torch import Tensor

from sed_aug.data.corpus import Clip, part_of
from sed_aug.data.findings import raise_problems
from sed_aug.events import Event

_ROUNDING_SECONDS = 1e-6


@dataclass(frozen=True)
class Window:
    """`duration` seconds of the clip `recording`, from `start` on."""

    recording: Clip = field(repr=False)
    start: float
    duration: float

    def load(self, sample_rate: int) -> Tensor:
        return part_of(self.recording.audio, self.start, self.duration, sample_rate)


def origin(clip: Clip) -> tuple[Clip, float]:
    """The recording that a clip was cut from, or else itself, and the second where it starts."""
    return (clip.audio.recording, clip.audio.start) if isinstance(clip.audio, Window) else (clip, 0)


def windowed(clips: Sequence[Clip], seconds: float, frame_seconds: float) -> list[Clip]:
    """Clips longer than `seconds` become equal windows, which start on label frames."""
    most_frames = int((seconds + _ROUNDING_SECONDS) / frame_seconds)
    if not most_frames:
        raise ValueError(
            f"window_seconds must be at least a label frame's {frame_seconds} s, got {seconds}"
        )
    is_long = [clip.audio.duration > seconds + _ROUNDING_SECONDS for clip in clips]
    raise_problems(
        [
            f"{clip.id} lasts {clip.audio.duration:.1f} s and has only weak labels, which do not "
            f"say what each window holds: raise window_seconds from {seconds:g}"
            for clip, long in zip(clips, is_long, strict=True)
            if long and clip.supervision == "weak"
        ]
    )
    return [
        window
        for clip, long in zip(clips, is_long, strict=True)
        for window in (_windows(clip, most_frames, frame_seconds) if long else [clip])
    ]


def _windows(clip: Clip, most_frames: int, frame_seconds: float) -> Iterator[Clip]:
    frames = math.ceil((clip.audio.duration - _ROUNDING_SECONDS) / frame_seconds)
    count = math.ceil(frames / most_frames)
    starts = [frames * number // count * frame_seconds for number in range(count)]
    ends = [*starts[1:], clip.audio.duration]
    waiting = sorted(range(len(clip.events)), key=lambda at: clip.events[at].onset, reverse=True)
    heard: list[int] = []
    for start, end in zip(starts, ends, strict=True):
        while waiting and clip.events[waiting[-1]].onset < end - _ROUNDING_SECONDS:
            heard.append(waiting.pop())
        heard = [at for at in heard if clip.events[at].offset > start + _ROUNDING_SECONDS]
        events = tuple(
            Event(max(onset - start, 0.0), min(offset, end) - start, label)
            for onset, offset, label in (clip.events[at] for at in heard)
        )
        confidences = clip.confidences and tuple(clip.confidences[at] for at in heard)
        audio = Window(clip, start, end - start)
        name = f"{clip.id}@{start:.3f}"
        yield Clip(name, audio, events, clip.supervision, (), confidences, clip.source)
