"""One clip's labels as a row of bars for each class."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from torch import Tensor

from sed_aug.batch import Batch
from sed_aug.pictures import style

_FOOT, _HEIGHT = 0.88, 0.76  # of a bar within its row
_LEAST_LABEL = 0.005  # mixup leaves traces far below this, which would take rows and show nothing
_LEAST_PSEUDO_LABEL = 0.5  # a teacher gives every class a little


class Track(NamedTuple):
    """Valid frames (K, T) of labels, and the time that one spans."""

    values: np.ndarray
    step: float


class Labels(NamedTuple):
    strong: Track | None
    pseudo: Track | None
    weak: np.ndarray | None

    @classmethod
    def of(cls, batch: Batch, row: int, duration: float) -> "Labels":
        def track(stream: Tensor | None) -> Track | None:
            if stream is None:
                return None
            valid = int(batch.valid_frames(stream.shape[-1])[row])
            return Track(as_array(stream[row, :, :valid]), duration / stream.shape[-1])

        strong, pseudo, weak = map(drawn_streams(batch).get, cls._fields)
        return cls(track(strong), track(pseudo), None if weak is None else as_array(weak[row]))

    def peaks(self) -> dict[int, float]:
        """The classes that are present, each with its highest label."""
        streams = [] if self.weak is None else [(self.weak, _LEAST_LABEL)]
        for track, least in (self.strong, _LEAST_LABEL), (self.pseudo, _LEAST_PSEUDO_LABEL):
            streams += [] if track is None else [(track.values.max(axis=1, initial=0), least)]
        found: dict[int, float] = {}
        for values, least in streams:
            for k in np.flatnonzero(values >= least).tolist():
                found[k] = max(found.get(k, 0), values[k])
        return found


def drawn_streams(batch: Batch) -> dict[str, Tensor]:
    """The first extra stream of a kind stands in for `strong` or `weak` if that is missing."""
    found = {
        "strong": (batch.strong, *batch.extra_strong.values()),
        "pseudo": (batch.pseudo_strong,),
        "weak": (batch.weak, *batch.extra_weak.values()),
    }
    return {
        name: stream
        for name, streams in found.items()
        for stream in reversed(streams)
        if stream is not None
    }


def as_array(values: Tensor) -> np.ndarray:
    return values.detach().cpu().float().numpy()


def draw_labels(
    axes: Axes, labels: Labels, classes: Sequence[int], colours: Mapping[int, Any]
) -> None:
    """A bar is filled to its label's value, a pseudo-label is a line, a weak one a number."""
    for row, k in enumerate(classes):
        foot = row + _FOOT
        bar: dict[str, Any] = {"step": "post", "color": colours[k], "linewidth": 0}
        if (steps := _steps(labels.strong, k)) is not None:
            times, values = steps
            whole = foot - _HEIGHT * (values >= _LEAST_LABEL)
            axes.fill_between(times, foot, whole, alpha=0.25, **bar)
            axes.fill_between(times, foot, foot - _HEIGHT * values, gid="strong", **bar)
        if (steps := _steps(labels.pseudo, k)) is not None:
            times, values = steps
            line = foot - _HEIGHT * values
            axes.step(times, line, where="post", color=style.INK, linewidth=0.7, gid="pseudo")
        if labels.weak is not None and k < len(labels.weak) and labels.weak[k] >= _LEAST_LABEL:
            axes.annotate(
                f"{round(float(labels.weak[k]), 2):g}",
                (1, row + 0.5),
                (3, 0),
                xycoords=("axes fraction", "data"),
                textcoords="offset points",
                va="center",
                size=style.SMALL,
                color=style.INK,
                gid="weak",
            )


def _steps(track: Track | None, k: int) -> tuple[np.ndarray, np.ndarray] | None:
    if track is None or k >= len(track.values):
        return None
    values = np.append(track.values[k].clip(0, 1), 0)
    changes = np.flatnonzero(np.diff(values, prepend=np.nan))
    corners = np.append(changes, len(values) - 1)
    return corners * track.step, values[corners]
