"""From events in seconds to label tensors."""

from collections.abc import Sequence
from itertools import pairwise, repeat

import torch
from torch import Tensor

from sed_aug import arguments
from sed_aug.events import Event, merge_overlaps


class Labeller:
    """Labels with one frame, of `frame_seconds`, for every `pool` feature frames."""

    def __init__(
        self, classes: Sequence[str], pool: int, frame_seconds: float, keep_gaps: bool = False
    ) -> None:
        self.rows = {name: row for row, name in enumerate(classes)}
        self.pool = pool
        self.frame_seconds = frame_seconds
        self.keep_gaps = arguments.flag("keep_gaps", keep_gaps)

    def weak(
        self,
        events: Sequence[Event],
        confidences: Sequence[float] | None = None,
        tags: Sequence[str] = (),
    ) -> Tensor:
        """(K,): each class's highest confidence."""
        labels = [float(name in tags) for name in self.rows]
        for event, confidence in zip(events, confidences or repeat(1.0), strict=False):
            row = self.rows[event.label]
            labels[row] = max(labels[row], confidence)
        return torch.tensor(labels)

    def strong(
        self,
        events: Sequence[Event],
        feature_frames: int,
        confidences: Sequence[float] | None = None,
    ) -> Tensor:
        """(K, frames): 1 where a frame's middle is in an event, which always gets at least one.

        With `confidences`, the highest of the events there.
        """
        frames = -(-feature_frames // self.pool)
        labels = self._active(events, frames)
        if confidences is None:
            return labels
        soft = torch.zeros_like(labels)
        for confidence, event in sorted(zip(confidences, events, strict=True)):
            span = self._span(event, frames)
            soft[self.rows[event.label], span.start : span.stop] = confidence
        return labels * soft

    def _active(self, events: Sequence[Event], frames: int) -> Tensor:
        labels = torch.zeros(len(self.rows), frames)
        events = sorted(merge_overlaps(events), key=lambda event: (event.label, event.onset))
        spans = [self._span(event, frames) for event in events]
        if self.keep_gaps:
            for index, (one, other) in enumerate(pairwise(events)):
                if one.label == other.label:
                    pause = (one.offset + other.onset) / 2 / self.frame_seconds
                    spans[index : index + 2] = _parted(spans[index], spans[index + 1], pause)
        for event, span in zip(events, spans, strict=True):
            labels[self.rows[event.label], span.start : span.stop] = 1
        return labels

    def _span(self, event: Event, frames: int) -> range:
        onset, offset = event.onset / self.frame_seconds, event.offset / self.frame_seconds
        nearest = min(int((onset + offset) / 2), frames - 1)
        return range(round(onset), min(round(offset), frames)) or range(nearest, nearest + 1)


def _parted(one: range, other: range, pause: float) -> tuple[range, range]:
    """Two spans that touch, less a frame of the one that holds the `pause`, or can spare it."""
    if one.stop < other.start:
        return one, other
    if len(one) > 1 and (pause < other.start or len(other) == 1):
        return one[:-1], other
    return one, other[1:] or other
