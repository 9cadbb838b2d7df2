"""A model's output for one clip, and its checks."""

from collections import Counter
from collections.abc import Iterable, Sequence, Set
from typing import Any, NamedTuple

import numpy as np


class ClipScores(NamedTuple):
    """`scores` (K, T) for K classes, and the `edges` (T + 1,) of the frames in seconds."""

    scores: np.ndarray
    edges: np.ndarray


def checked_classes(classes: Sequence[str]) -> list[str]:
    if isinstance(classes, str | Set) or not isinstance(classes, Iterable):
        raise TypeError(f"classes must be a sequence of names, got {classes!r}")
    names = list(classes)
    if not names:
        raise ValueError("classes must hold at least one name, got none")
    repeated = [name for name, count in Counter(names).items() if count > 1]
    if repeated:
        raise ValueError(f"classes must be distinct, got {repeated} more than once")
    return names


def checked_scores(name: str, value: Any) -> np.ndarray:
    """A (K, T) array without NaN, in its own precision and not copied."""
    scores = _real_array(name, value)
    if scores.ndim != 2 or scores.size == 0:
        raise ValueError(f"{name} must have shape (classes, frames), got {scores.shape}")
    if np.isnan(scores.min()):
        row, frame = np.argwhere(np.isnan(scores))[0]
        raise ValueError(f"{name} must be numbers, got NaN in row {row}, frame {frame}")
    return scores


def checked_clip(name: str, clip: ClipScores, n_classes: int) -> ClipScores:
    if not isinstance(clip, ClipScores):
        raise TypeError(f"{name} must be a ClipScores, got {type(clip).__name__}")
    scores = checked_scores(f"{name}: scores", clip.scores)
    n_rows, n_frames = scores.shape
    if n_rows != n_classes:
        raise ValueError(
            f"{name}: scores must have a row for each of {n_classes} classes, "
            f"got shape {scores.shape}"
        )
    edges = _real_array(f"{name}: edges", clip.edges).astype(np.float64, copy=False)
    if edges.shape != (n_frames + 1,):
        raise ValueError(
            f"{name}: edges must have shape ({n_frames + 1},) for {n_frames} frames, "
            f"got {edges.shape}"
        )
    rising = edges[1:] > edges[:-1]
    if not rising.all():
        at = rising.argmin()
        raise ValueError(f"{name}: edges must increase, got {edges[at]} then {edges[at + 1]}")
    if edges[0] < 0 or edges[-1] == np.inf:
        raise ValueError(
            f"{name}: edges must be finite and at least 0, got {edges[0]} to {edges[-1]}"
        )
    return ClipScores(scores, edges)


def _real_array(name: str, value: Any) -> np.ndarray:
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise TypeError(f"{name} must convert to a numpy array: {error}") from error
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must be real numbers, got dtype {array.dtype}")
    return array
