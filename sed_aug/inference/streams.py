"""Steps from a stream of samples to events, each holding only a window's worth."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from sed_aug.events import Event, merge_overlaps
from sed_aug.metrics import ClipScores, detect_events, median_filter

_HELD_FRAMES = 2  # the very last frame may start where the audio ends, so it never comes alone


def windows(pieces: Iterable[Tensor], size: int, hop: int) -> Iterator[Tensor]:
    """`size` samples every `hop`. The last one is the first to reach the end, and may be short."""
    held = torch.empty(0)
    for piece in pieces:
        held = torch.cat([held, piece])
        while len(held) > size:
            yield held[:size]
            held = held[hop:]
    yield held


def cross_faded(scores: Iterable[np.ndarray], size: int, hop: int) -> Iterator[np.ndarray]:
    """Joins windows of `size` frames, trusting each the less the nearer a frame is to its edge."""
    overlap = size - hop
    rising = np.sin(np.pi / 2 * (np.arange(overlap, dtype=np.float32) + 0.5) / overlap) ** 2
    held = None
    for window in scores:
        if held is not None:
            # Some front ends' frames stop short of the audio's end, and others go one past it.
            held, window = _at_least(held, size), _at_least(window, overlap)
            yield held[:, :hop]
            window[:, :overlap] += (1 - rising) * (held[:, hop:size] - window[:, :overlap])
        held = window
    if held is not None:
        yield held


def median_filtered(scores: Iterable[np.ndarray], frames: int) -> Iterator[np.ndarray]:
    """`median_filter` of the pieces end to end."""
    held, done = None, 0
    for piece in scores:
        if held is not None and (ready := held.shape[1] - frames // 2 - _HELD_FRAMES) > done:
            yield median_filter(held, frames)[:, done:ready]
            done = min(ready, frames // 2)
            held = held[:, ready - done :]
        held = piece if held is None else np.concatenate([held, piece], axis=1)
    if held is not None:
        yield median_filter(held, frames)[:, done:]


def whole_events(
    pieces: Iterable[ClipScores], classes: Sequence[str], threshold: float
) -> list[Event]:
    """`detect_events` of the pieces end to end."""
    ended: list[Event] = []
    ongoing: list[Event] = []
    for piece in pieces:
        events = merge_overlaps([*ongoing, *detect_events(piece, classes, threshold)])
        ended += [event for event in events if event.offset < piece.edges[-1]]
        ongoing = [event for event in events if event.offset >= piece.edges[-1]]
    return sorted(ended + ongoing)


def _at_least(scores: np.ndarray, frames: int) -> np.ndarray:
    return np.pad(scores, ((0, 0), (0, max(frames - scores.shape[1], 0))), mode="edge")
