"""From frame scores to events."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sed_aug.arguments import integer, number
from sed_aug.events import Event
from sed_aug.metrics.clip_scores import ClipScores, checked_classes, checked_clip, checked_scores


def median_filter(scores: np.ndarray, frames: int) -> np.ndarray:
    """The running median of (K, T) scores over an odd number of frames, mirrored at the ends."""
    if integer("frames", frames, low=1) % 2 == 0:
        raise ValueError(f"frames must be odd, got {frames}")
    scores = checked_scores("scores", scores)
    half = frames // 2
    padded = np.pad(scores, ((0, 0), (half, half)), mode="symmetric")
    filtered = np.empty_like(scores)
    # Row by row, because partitioning copies every window.
    for row, windows in zip(filtered, sliding_window_view(padded, frames, axis=1), strict=True):
        row[:] = np.partition(windows, half, axis=1)[:, half]
    return filtered


def detect_events(
    clip_scores: ClipScores, classes: Sequence[str], threshold: float = 0.5
) -> list[Event]:
    """An event for each run of frames that score above `threshold`, ordered by onset."""
    names = checked_classes(classes)
    scores, edges = checked_clip("clip_scores", clip_scores, len(names))
    active = scores.astype(np.float64) > number("threshold", threshold)
    return sorted(
        Event(float(edges[start]), float(edges[stop]), names[k])
        for k in np.flatnonzero(active.any(axis=1))
        for start, stop in zip(*runs(active[k]), strict=True)
    )


def runs(active: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each run of True starts, and the index after its end."""
    changes = np.flatnonzero(np.diff(active, prepend=False, append=False))
    return changes[::2], changes[1::2]
