"""From frame scores to events."""

from collections.abc import Sequence

import numpy as np

from sed_aug.arguments import integer, number
from sed_aug.events import Event
from sed_aug.metrics.clip_scores import ClipScores, checked_classes, checked_clip, checked_scores


def median_filter(scores: np.ndarray, frames: int) -> np.ndarray:
    """The running median of (K, T) scores over an odd number of frames, mirrored at the ends."""
    if integer("frames", frames, low=1) % 2 == 0:
        raise ValueError(f"frames must be odd, got {frames}")
    scores = checked_scores("scores", scores)
    if not (half := frames // 2):
        return scores.copy()
    from scipy import ndimage

    # The rows go end to end, since scipy's time follows the width unless there is only one axis.
    padded = np.pad(scores, ((0, 0), (half, half)), mode="symmetric")
    line = padded.ravel().astype(np.float32 if scores.dtype == np.float32 else float, copy=False)
    filtered = ndimage.median_filter(line, frames).reshape(padded.shape)
    return filtered[:, half:-half].astype(scores.dtype)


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
