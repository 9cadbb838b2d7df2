"""Detections that come as a list of events, laid out for every metric."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sed_aug.arguments import number
from sed_aug.metrics.clip_scores import checked_classes
from sed_aug.metrics.corpus import (
    Durations,
    Scorable,
    Slots,
    Truth,
    checked_durations,
    require_same_clips,
)
from sed_aug.metrics.truth import PackedTruth, checked_events

Confidences = Mapping[Any, Sequence[float]]


class ListedDetections(Scorable):
    """A class scores the highest confidence of the detections over each moment, or else -inf.

    Each class has only the edges of its own events, so memory follows their number.
    """

    def __init__(
        self,
        detections: Truth,
        truth: Truth,
        classes: Sequence[str],
        durations: Durations,
        confidences: Confidences | None = None,
    ) -> None:
        require_same_clips("detections", detections, truth)
        self.classes = checked_classes(classes)
        self.truth = PackedTruth(truth, list(detections), self.classes)
        self.durations = checked_durations(durations, "detections", detections)
        class_index = {name: k for k, name in enumerate(self.classes)}
        self._rows: list[list[tuple[float, int, float, float]]] = [[] for _ in self.classes]
        for clip, clip_id in enumerate(detections):
            name = f"clip {clip_id!r}"
            events = checked_events(name, detections[clip_id], class_index, "detections")
            values = [1.0] * len(events) if confidences is None else confidences.get(clip_id, ())
            if len(values) != len(events):
                raise ValueError(f"{name} has {len(events)} detections, {len(values)} confidences")
            for (onset, offset, label), value in zip(events, values, strict=True):
                confidence = number(f"{name}: a confidence", value)
                self._rows[class_index[label]].append((confidence, clip, onset, offset))

    def slots(self, k: int) -> Slots:
        confidences, clips, *ends = np.array(sorted(self._rows[k])).reshape(-1, 4).T
        # Complex numbers sort by their real part first: by clip, and then by time.
        points, at = np.unique(np.concatenate(clips + 1j * np.array(ends)), return_inverse=True)
        scores = np.full(len(points), -np.inf)
        for confidence, start, stop in zip(confidences, *at.reshape(2, -1), strict=True):
            scores[start:stop] = confidence
        return Slots(scores, points.imag.copy(), points.real.astype(np.int64))
