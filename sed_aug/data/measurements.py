"""Measuring the lengths, pauses and frequencies of the events in labelled clips."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sed_aug.audio.files import audio_info
from sed_aug.data.corpus import Audio, AudioFile, Clip, load_span
from sed_aug.events import Event, merge_overlaps

_OUTLIER_FRACTION = 0.1  # of a class's values, at each end
_MIN_VALUES = 5  # a class with fewer values must not set the resolution for all others
_MAX_HEADERS_READ, _MAX_EVENTS_READ, _MAX_EVENTS_READ_PER_CLASS = 200, 600, 40
_MAX_SAMPLES_PER_EVENT = 1 << 20
_BANDS_PER_OCTAVE = 6
_MIN_CONTRAST_DB = 6
_FFT_SIZE_FOR_TAGS, _SPECTRA_IN_A_MOMENT, _LOUD_AND_QUIET, _CHANCE_RATIO = 512, 8, (0.98, 0.25), 2
_RATE_OF_GENERATED_AUDIO = 16000

Item = TypeVar("Item")


class Band(NamedTuple):
    """A range of frequencies in hertz."""

    low: float
    high: float

    @property
    def centre(self) -> float:
        """The geometric mean of the bounds. It is 0 for a band that starts at 0 Hz."""
        return math.sqrt(self.low * self.high)


class Measurements:
    """Statistics of labelled clips, with times in seconds. Audio is read only when needed.

    "Short" is the 10th percentile in the class where that is lowest, and "long" is the 90th
    percentile in the class where that is highest. They are None if there are no values.
    """

    def __init__(self, clips: Sequence[Clip]) -> None:
        self.clips = clips
        self.seconds = sum(clip.audio.duration for clip in clips)
        self._events: dict[str, list[tuple[Clip, Event]]] = defaultdict(list)
        lengths, pauses = defaultdict(list), defaultdict(list)
        for clip in clips:
            for event in clip.true_events:
                self._events[event.label].append((clip, event))
                lengths[event.label].append(event.offset - event.onset)
            merged = sorted(merge_overlaps(clip.true_events), key=lambda e: (e.label, e.onset))
            for one, other in pairwise(merged):
                if one.label == other.label:
                    pauses[one.label].append(other.onset - one.offset)
        self.short_event = min(_quantiles(lengths, _OUTLIER_FRACTION), default=None)
        self.long_event = max(_quantiles(lengths, 1 - _OUTLIER_FRACTION), default=None)
        self.long_of_shortest_class = min(_quantiles(lengths, 1 - _OUTLIER_FRACTION), default=None)
        tagged = defaultdict(list)
        for clip in clips:
            for tag in clip.tags:
                tagged[tag].append(clip.audio.duration)
        self.short_tagged_clip = min(_quantiles(tagged, _OUTLIER_FRACTION), default=None)
        # A recording may hold only a part of the events at its ends.
        self.whole_event_lengths = {
            label: [
                e.offset - e.onset for c, e in events if 0 < e.onset < e.offset < c.audio.duration
            ]
            for label, events in self._events.items()
        }
        # Pauses lie between two events of one class.
        self.shortest_pause = min(map(min, pauses.values()), default=None)
        many = {label: each for label, each in pauses.items() if len(each) >= _MIN_VALUES}
        self.short_pause = min(_quantiles(many, _OUTLIER_FRACTION), default=None)

    @cached_property
    def rates(self) -> list[int]:
        """The distinct sample rates of the files, ascending."""
        with_events = [clip for clip in self.clips if clip.events] or self.clips
        return sorted(
            {_sample_rate_of(clip.audio) for clip in _pick_evenly(with_events, _MAX_HEADERS_READ)}
        )

    @cached_property
    def labelled_bands(self) -> dict[str, Band]:
        """The band of each class in which most events have frequency bounds."""
        bounds = defaultdict(list)
        for clip in self.clips:
            for event, (low, high) in zip(clip.events, clip.frequencies, strict=False):
                # A selection in a waveform view spans all frequencies, so it gives no information.
                if low < high and (low > 0 or high < 0.99 * self.rates[0] / 2):
                    bounds[event.label].append(Band(max(low, 0), high))
        return {
            label: _combine_bands(bounds[label])
            for label, events in self._events.items()
            if 2 * len(bounds[label]) >= len(events)
        }

    @cached_property
    def bands(self) -> dict[str, Band | None]:
        """The band of each class: its labelled bounds, or where it is louder than the background.

        It is None if most events of the class are not louder, or if it has only weak labels.
        """
        count = _count_examples(len(self._events))
        return dict.fromkeys(tag for clip in self.clips for tag in clip.tags) | {
            label: self.labelled_bands.get(label)
            or _measure_class_band(_pick_evenly(events, count))
            for label, events in sorted(self._events.items())
        }

    @cached_property
    def tag_bands(self) -> dict[str, Band | None]:
        """For each class that has no events: where the clips with only that tag are loudest.

        That may be another sound, so this is good enough to draw a box, but not to cut a band.
        """
        tagged = defaultdict(list)
        for clip in self.clips:
            if len(clip.tags) == 1 and clip.tags[0] not in self._events:
                tagged[clip.tags[0]].append(clip.audio)
        count = _count_examples(len(tagged))
        return {
            tag: _combine_if_most([*map(_measure_loud_band, _pick_evenly(sounds, count))])
            for tag, sounds in tagged.items()
        }


def _count_examples(classes: int) -> int:
    return min(max(_MAX_EVENTS_READ // max(classes, 1), _MIN_VALUES), _MAX_EVENTS_READ_PER_CLASS)


def _quantiles(values: Mapping[str, list[float]], fraction: float) -> list[float]:
    common = [each for each in values.values() if len(each) >= _MIN_VALUES]
    return [float(np.quantile(each, fraction)) for each in common or values.values()]


def _pick_evenly(items: Sequence[Item], most: int) -> list[Item]:
    count = min(most, len(items))
    return [items[number * len(items) // count] for number in range(count)]


def _sample_rate_of(audio: Audio) -> int:
    if isinstance(audio, AudioFile):
        return audio_info(audio.path).sample_rate
    return _RATE_OF_GENERATED_AUDIO


def _combine_bands(bands: Iterable[Band]) -> Band:
    lows, highs = zip(*bands, strict=True)
    return Band(
        float(np.quantile(lows, _OUTLIER_FRACTION)),
        float(np.quantile(highs, 1 - _OUTLIER_FRACTION)),
    )


def _measure_class_band(events: Sequence[tuple[Clip, Event]]) -> Band | None:
    clips = {clip.id: clip for clip, _ in events}
    gaps = {name: _find_gaps(clip) for name, clip in clips.items()}
    return _combine_if_most([_measure_event_band(c, event, gaps[c.id]) for c, event in events])


def _combine_if_most(bands: Sequence[Band | None]) -> Band | None:
    found = [band for band in bands if band]
    return _combine_bands(found) if 2 * len(found) > len(bands) else None


def _measure_event_band(clip: Clip, event: Event, gaps: np.ndarray) -> Band | None:
    """Find where the event is louder than the nearest background."""
    rate = _sample_rate_of(clip.audio)
    seconds = min(event.offset - event.onset, _MAX_SAMPLES_PER_EVENT / rate)
    size = 2 ** int(math.log2(max(seconds * rate / 8, 8)))  # so that many spectra are averaged
    if not len(gaps := gaps[gaps[:, 1] - gaps[:, 0] >= seconds / 2]):
        return None
    gap = gaps[np.maximum(gaps[:, 0] - event.offset, event.onset - gaps[:, 1]).argmin()].tolist()
    levels = []
    for (start, end), most in (event[:2], seconds), (gap, 3 * seconds):
        length = min(end - start, most)
        samples = load_span(clip.audio, max(start + end - length, 0) / 2, length, rate).numpy()
        if samples.shape[-1] < size:
            return None
        levels.append(_measure_band_powers(samples, size).mean(0))
    return _find_contrast(levels[0], levels[1], rate, size)


def _measure_loud_band(audio: Audio) -> Band | None:
    """Find where the loud moments of a clip are louder than its quiet ones."""
    rate, size = _sample_rate_of(audio), _FFT_SIZE_FOR_TAGS
    samples = load_span(audio, 0, _MAX_SAMPLES_PER_EVENT / rate, rate).numpy()
    if samples.shape[-1] < size * _SPECTRA_IN_A_MOMENT:
        return None
    powers = _measure_band_powers(samples, size)
    moments = sliding_window_view(powers, _SPECTRA_IN_A_MOMENT, 0).mean(-1)
    loud, quiet = np.quantile(moments, _LOUD_AND_QUIET, axis=0)
    # By chance alone, the loud moments of a narrow band are several decibels above the quiet ones.
    return _find_contrast(loud, _CHANCE_RATIO * quiet, rate, size)


def _list_first_bins(size: int) -> np.ndarray:
    steps = np.arange(math.log2(size / 2) * _BANDS_PER_OCTAVE) / _BANDS_PER_OCTAVE
    return np.unique(np.append(0, 2**steps).astype(int))


def _measure_band_powers(samples: np.ndarray, size: int) -> np.ndarray:
    """Return (spectra, bands). Channels follow each other."""
    frames = sliding_window_view(samples, size, -1)[..., :: size // 2, :].reshape(-1, size)
    power = np.square(np.abs(np.fft.rfft(frames * np.hanning(size))))
    return np.add.reduceat(power, _list_first_bins(size), axis=1)


def _find_contrast(sound: np.ndarray, background: np.ndarray, rate: int, size: int) -> Band | None:
    """Find where the level above the background is half its maximum in dB or more."""
    floor = 1e-8 * sound.max() + 1e-30  # for a background of digital silence
    contrast = 10 * np.log10((sound + floor) / (background + floor))
    loud = np.flatnonzero(contrast >= max(contrast.max() / 2, _MIN_CONTRAST_DB))
    if not len(loud):
        return None
    edges = ((np.append(_list_first_bins(size), size / 2 + 1) - 0.5) * rate / size).clip(
        0, rate / 2
    )
    return Band(edges[loud[0]], edges[loud[-1] + 1])


def _find_gaps(clip: Clip) -> np.ndarray:
    """Return the start and end of each interval without events, (N, 2)."""
    spans = np.array(sorted(event[:2] for event in clip.events))
    starts = np.maximum.accumulate(np.append(0, spans[:, 1]))
    return np.stack([starts, np.append(spans[:, 0], clip.audio.duration)], axis=1)
