"""The steps from audio to events. Each works piece by piece, so long audio takes little memory."""

import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from sed_aug import limits
from sed_aug.audio.files import Channel, audio_info, stream_audio
from sed_aug.data.corpus import AudioFile
from sed_aug.data.stored_streams import average_between
from sed_aug.metrics import ClipScores, median_filter
from sed_aug.metrics.clip_scores import find_runs
from sed_aug.metrics.event_boxes import BoxFinder
from sed_aug.metrics.postprocessing import Postprocessing
from sed_aug.ops.convert import as_tensor

_PIECE_SAMPLES = 1 << 18
# The very last frame may start where the audio ends, so it must not be a piece by itself.
_HELD_FRAMES = 2

Item = TypeVar("Item")


class Detection(NamedTuple):
    """An event that a model has found.

    Args:
        onset: The start of the event, in seconds.
        offset: The end of the event, in seconds.
        label: The name of its class.
        confidence: Its highest frame score, or the score of its event box, from 0 to 1. Any
            threshold below this finds the event, or a part of it.

    Examples:
        >>> from sed_aug.inference import Detection
        >>> Detection(1.5, 2.0, "dog", 0.9).confidence
        0.9
    """

    onset: float
    offset: float
    label: str
    confidence: float


class SampleReader:
    """Yields the samples of a file or a waveform in pieces, resampled to `target_rate`.

    `sample_rate` is the original rate. If a file is shorter than its header says, `duration` is
    corrected after the last piece. With `channels`, the pieces are (`channels`, N).
    """

    def __init__(
        self,
        audio: Any,
        sample_rate: int | None,
        target_rate: int,
        channel: int | None = None,
        channels: int | None = None,
    ) -> None:
        self._rate = target_rate
        self._pieces: Iterable[Tensor]
        self.name: str | None = None
        if isinstance(audio, str | os.PathLike):
            if sample_rate is not None:
                raise ValueError(f"sample_rate is for waveforms, but audio is the file {audio}")
            self.name = Path(audio).name
            chosen: Channel = channel if channels is None else "all"
            file = AudioFile.from_path(Path(audio), False, chosen)
            if file.kept_channels != channels:
                raise ValueError(
                    f"the number of channels of {audio} is {file.kept_channels}, but the model "
                    f"was trained on {channels}"
                )
            self.duration = file.duration
            self._pieces = stream_audio(audio, target_rate, chosen)
            self.sample_rate = audio_info(audio).sample_rate
        else:
            import soxr

            self.sample_rate = rate = target_rate if sample_rate is None else sample_rate
            samples = _check_waveform(audio, channels)
            self.duration = samples.shape[-1] / limits.check_sample_rate("sample_rate", rate)
            limits.check_resampling("the waveform", rate, target_rate)
            if rate != target_rate:
                samples = torch.from_numpy(soxr.resample(samples.numpy().T, rate, target_rate).T)
            self._pieces = samples.split(_PIECE_SAMPLES, -1)

    def __iter__(self) -> Iterator[Tensor]:
        samples = 0
        for piece in self._pieces:
            samples += piece.shape[-1]
            yield piece
        if samples + 1 < self.duration * self._rate:
            if not samples:
                raise ValueError(f"{self.name} holds no samples")
            self.duration = samples / self._rate


def cut_windows(pieces: Iterable[Tensor], size: int, hop: int) -> Iterator[Tensor]:
    """Yield `size` samples every `hop`, until a window reaches the end. That one may be short."""
    held = torch.empty(0)
    for piece in pieces:
        held = torch.cat([held, piece], -1) if held.numel() else piece
        while held.shape[-1] > size:
            yield held[..., :size]
            held = held[..., hop:]
    yield held


def read_ahead(items: Iterator[Item]) -> Iterator[Item]:
    """Yield `items`, none of which is None, while another thread makes the next one."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item


def cross_fade(scores: Iterable[np.ndarray], size: int, hop: int) -> Iterator[np.ndarray]:
    """Join the scores of overlapping windows. Frames near a window's edge get less weight."""
    overlap = size - hop
    rising = np.sin(np.pi / 2 * (np.arange(overlap, dtype=np.float32) + 0.5) / overlap) ** 2
    held = None
    for window in scores:
        if held is not None:
            # Some front ends' frames stop short of the audio's end, and others go one past it.
            held, window = _pad_to(held, size), _pad_to(window, overlap)
            yield held[:, :hop]
            window[:, :overlap] += (1 - rising) * (held[:, hop:size] - window[:, :overlap])
        held = window
    if held is not None:
        yield held


def average_pieces(
    first: Iterable[np.ndarray], others: Iterable[tuple[Iterator[np.ndarray], float]]
) -> Iterator[np.ndarray]:
    """Average the scores of several models, in the frames of the first.

    Each of `others` comes with the number of its frames in one frame of the first.
    """
    resamplers = [_FrameResampler(*other) for other in others]
    for piece in first:
        scores = [piece, *(each.take(piece.shape[1]) for each in resamplers)]
        yield np.mean(scores, axis=0).clip(0, 1).astype(np.float32)


class _FrameResampler:
    """Averages scores over frames that are `ratio` times as long. The last score is repeated."""

    def __init__(self, pieces: Iterator[np.ndarray], ratio: float) -> None:
        self._pieces, self._ratio = pieces, ratio
        self._held = next(pieces)
        self._taken = self._dropped = 0

    def take(self, frames: int) -> np.ndarray:
        edges = (self._taken + np.arange(frames + 1)) * self._ratio - self._dropped
        while self._held.shape[1] < edges[-1] and (piece := next(self._pieces, None)) is not None:
            self._held = np.concatenate([self._held, piece], axis=1)
        scores = average_between(self._held.astype(np.float64), edges)
        used = min(int(edges[-1]), self._held.shape[1] - 1)
        self._held = self._held[:, used:]
        self._taken, self._dropped = self._taken + frames, self._dropped + used
        return scores


def median_filter_pieces(
    scores: Iterable[np.ndarray], frames: int | Sequence[int]
) -> Iterator[np.ndarray]:
    """Give the same scores as `median_filter` would give for all pieces joined."""
    held, done, half = None, 0, int(np.max(frames)) // 2
    for piece in scores:
        if held is not None and (ready := held.shape[1] - half - _HELD_FRAMES) > done:
            yield median_filter(held, frames)[:, done:ready]
            done = min(ready, half)
            held = held[:, ready - done :]
        held = piece if held is None else np.concatenate([held, piece], axis=1)
    if held is not None:
        yield median_filter(held, frames)[:, done:]


def detect_events_in_pieces(
    pieces: Iterable[ClipScores], postprocessing: Postprocessing
) -> list[Detection]:
    """Give the same events as `apply_boxes` and `detect_events` would for all pieces joined."""
    classes, settings = list(postprocessing), list(postprocessing.values())
    finders = {k: BoxFinder(each.boxes) for k, each in enumerate(settings) if each.boxes}
    # No frame scores above 1, so a class with boxes gets no other events.
    thresholds = np.array([1.0 if each.boxes else each.threshold for each in settings])
    found: dict[int, list[Detection]] = {k: [] for k in range(len(classes))}

    def keep_boxes(k: int, boxes: np.ndarray) -> None:
        above = boxes[boxes[:, 2] > settings[k].threshold].tolist()
        found[k] += (Detection(onset, offset, classes[k], score) for onset, offset, score in above)

    for scores, edges in pieces:
        for k, finder in finders.items():
            keep_boxes(k, finder.add(scores[k], edges))
        active = scores > thresholds[:, None]
        for k in np.flatnonzero(active.any(axis=1)).tolist():
            for start, stop in zip(*find_runs(active[k]), strict=True):
                onset, peak = float(edges[start]), float(scores[k, start:stop].max())
                if found[k] and found[k][-1].offset >= onset:  # it began in an earlier piece
                    earlier = found[k].pop()
                    onset, peak = earlier.onset, max(peak, earlier.confidence)
                found[k].append(Detection(onset, float(edges[stop]), classes[k], peak))
    for k, finder in finders.items():
        keep_boxes(k, finder.finish())
    return sorted(chain.from_iterable(found.values()))


def _pad_to(scores: np.ndarray, frames: int) -> np.ndarray:
    return np.pad(scores, ((0, 0), (0, max(frames - scores.shape[1], 0))), mode="edge")


def _check_waveform(audio: Any, channels: int | None) -> Tensor:
    samples = as_tensor("audio", audio)
    if not samples.is_floating_point():
        raise TypeError(f"audio must be floats with full scale at 1, got {samples.dtype}")
    leading = () if channels is None else (channels,)
    if not (samples.ndim and samples.numel()) or samples.shape[:-1] != leading:
        expected = f"samples of shape ({channels}, N)" if leading else "mono samples of shape (N,)"
        raise ValueError(f"audio must be {expected}, got {tuple(samples.shape)}")
    if not samples.isfinite().all():
        raise ValueError("audio holds samples that are NaN or infinite")
    return samples.detach().to("cpu", torch.float32)
