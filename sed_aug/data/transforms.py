"""Making new clips from clips: cutting them, filtering them, or removing their labels."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from sed_aug import arguments
from sed_aug.data.corpus import Audio, Clip, Corpus, count_kept_channels, load_span
from sed_aug.events import Event

_ROUNDING_SECONDS = 1e-6
_PADDING_SECONDS = 0.25  # keeps a filter from wrapping the end of a clip round to its start


@dataclass(frozen=True)
class AudioWindow:
    """`duration` seconds of the clip `recording`, from `start` on."""

    recording: Clip = field(repr=False)
    start: float
    duration: float

    def load(self, sample_rate: int) -> Tensor:
        return load_span(self.recording.audio, self.start, self.duration, sample_rate)


def find_origin(clip: Clip) -> tuple[Clip, float]:
    """Return the recording that a clip was cut from, and the clip's start in it in seconds."""
    if isinstance(clip.audio, AudioWindow):
        return clip.audio.recording, clip.audio.start
    return clip, 0


def cut_into_windows(
    clips: Sequence[Clip], seconds: float, frame_seconds: float, cut_weak: bool = False
) -> list[Clip]:
    """Cut the clips that are longer than `seconds` into equal windows on the label frames.

    Tags do not say what each window holds, so clips with weak labels stay whole unless `cut_weak`.
    Of a partly reviewed recording, only the windows in which something is known are kept.
    """
    max_frames = int((seconds + _ROUNDING_SECONDS) / frame_seconds)
    if not max_frames:
        raise ValueError(
            f"window_seconds must be at least one label frame ({frame_seconds} s), got {seconds}"
        )
    windows: list[Clip] = []
    for clip in clips:
        is_long = clip.audio.duration > seconds + _ROUNDING_SECONDS
        is_cut = is_long and (cut_weak or clip.supervision != "weak")
        windows += _cut_clip(clip, max_frames, frame_seconds) if is_cut else [clip]
    return windows


def _cut_clip(clip: Clip, max_frames: int, frame_seconds: float) -> Iterator[Clip]:
    frames = math.ceil((clip.audio.duration - _ROUNDING_SECONDS) / frame_seconds)
    count = math.ceil(frames / max_frames)
    starts = [frames * number // count * frame_seconds for number in range(count)]
    spans = list(zip(starts, [*starts[1:], clip.audio.duration], strict=True))
    for (start, end), events, known in zip(
        spans, _cut_events(clip.events, spans), _cut_events(clip.known or (), spans), strict=True
    ):
        if clip.known is None or known:
            yield dataclasses.replace(
                clip,
                id=f"{clip.id}@{start:.3f}",
                audio=AudioWindow(clip, start, end - start),
                events=tuple(events.values()),
                tags=(),
                confidences=clip.confidences and tuple(clip.confidences[at] for at in events),
                frequencies=clip.frequencies and tuple(clip.frequencies[at] for at in events),
                known=clip.known and tuple(known.values()),
            )


def _cut_events(
    events: Sequence[Event], spans: Sequence[tuple[float, float]]
) -> Iterator[dict[int, Event]]:
    """Yield the parts of the events in each of the consecutive spans, by their positions."""
    waiting = sorted(range(len(events)), key=lambda at: events[at].onset, reverse=True)
    active: list[int] = []
    for start, end in spans:
        while waiting and events[waiting[-1]].onset < end - _ROUNDING_SECONDS:
            active.append(waiting.pop())
        active = [at for at in active if events[at].offset > start + _ROUNDING_SECONDS]
        yield {
            at: Event(max(onset - start, 0.0), min(offset, end) - start, label)
            for at, (onset, offset, label) in ((at, events[at]) for at in active)
        }


def keep_only_tags(corpus: Corpus) -> Corpus:
    """Replace the events of each fully labelled clip by its tags."""

    def convert(clip: Clip) -> Clip:
        if clip.supervision != "strong" or clip.known is not None:
            return clip
        return Clip(clip.id, clip.audio, (), "weak", clip.true_tags, source=clip.source)

    return Corpus(corpus.classes, {s: [*map(convert, each)] for s, each in corpus.splits.items()})


@dataclass(frozen=True)
class FilteredAudio:
    """An `Audio` after a zero-phase filter that has the gains `db` at the frequencies `hertz`."""

    audio: Audio
    hertz: tuple[float, ...]
    db: tuple[float, ...]

    @property
    def duration(self) -> float:
        return self.audio.duration

    @property
    def kept_channels(self) -> int | None:
        return count_kept_channels(self.audio)

    def load(self, sample_rate: int) -> Tensor:
        return self._apply_filter(self.audio.load(sample_rate), sample_rate)

    def part(self, start: float, duration: float, sample_rate: int) -> Tensor:
        return self._apply_filter(load_span(self.audio, start, duration, sample_rate), sample_rate)

    def _apply_filter(self, samples: Tensor, sample_rate: int) -> Tensor:
        size = samples.shape[-1] + round(_PADDING_SECONDS * sample_rate)
        bins = np.fft.rfftfreq(size, 1 / sample_rate).clip(min=self.hertz[0])
        gains = 10 ** (np.interp(np.log(bins), np.log(self.hertz), self.db) / 20)
        spectrum = torch.fft.rfft(samples, size) * torch.from_numpy(gains).float()
        return torch.fft.irfft(spectrum, size)[..., : samples.shape[-1]]


def apply_microphone(clips: Sequence[Clip], response: Sequence[Sequence[float]]) -> list[Clip]:
    """Filter the clips. `response` has (hertz, decibels) points, interpolated on a log axis."""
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
    return [dataclasses.replace(clip, audio=FilteredAudio(clip.audio, hertz, db)) for clip in clips]


def subsample_labels(corpus: Corpus, strong: int, weak: int = 0) -> Corpus:
    """Remove labels from the strongly labelled training clips, to simulate a smaller data set.

    `strong` clips keep their labels, `weak` clips keep only their tags, and the others become
    unlabelled. A clip that loses labels leaves its named source. The choice is random, but it is
    the same for every seed.
    """
    clips = list(corpus.splits["train"])
    labelled = [number for number, clip in enumerate(clips) if clip.supervision == "strong"]
    kept = arguments.integer("strong", strong, low=0) + arguments.integer("weak", weak, low=0)
    if kept > len(labelled):
        raise ValueError(
            f"cannot keep {strong} strong and {weak} weak labels, since only {len(labelled)} "
            "training clips have strong ones. In the recipe, data.keep_labels=null keeps them all"
        )
    for rank, number in enumerate(np.random.default_rng(0).permutation(labelled)[strong:]):
        clip = clips[number]
        clips[number] = (
            Clip(clip.id, clip.audio, (), "weak", clip.true_tags)
            if rank < weak
            else Clip(clip.id, clip.audio, (), "unlabelled")
        )
    return Corpus(corpus.classes, {**corpus.splits, "train": clips})
