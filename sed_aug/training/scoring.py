"""Collecting a network's scores on a split, and computing their metrics."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch.distributed
from torch import Tensor

from sed_aug import arguments, metrics, pictures
from sed_aug.data import Clip
from sed_aug.data.transforms import find_origin
from sed_aug.events import Event
from sed_aug.metrics.clip_scores import add_frame_edges, count_median_frames
from sed_aug.metrics.summary import METRIC_TITLES
from sed_aug.metrics.tagging import TAGGING_TITLES
from sed_aug.models.protocol import Outputs
from sed_aug.training.config import ScoringConfig


class BaseScorer(ABC):
    """Holds the scores of a split until it is complete, and then computes its metrics."""

    titles: ClassVar[Mapping[str, str]]  # of the metrics, of which the first is the main one

    def __init__(
        self, classes: Sequence[str], label_seconds: float, config: ScoringConfig | None = None
    ) -> None:
        config = config or ScoringConfig()
        self.classes = classes
        self.label_seconds = label_seconds
        median_seconds = arguments.number("median_seconds", config.median_seconds)
        self.median_frames = count_median_frames(median_seconds, label_seconds)
        self.collar = arguments.number("collar", config.collar, low=0)
        self.threshold = arguments.number("threshold", config.threshold, 0, 1)
        self._scores: dict[str, np.ndarray] = {}

    @abstractmethod
    def select_scores(self, outputs: Outputs) -> Tensor:
        """Return what `add` takes from a network's outputs, (B, K, frames)."""

    @abstractmethod
    def finish(self, clips: Sequence[Clip]) -> dict[str, float]:
        """Return the metrics of those `clips` that any rank has added. Each clip counts once."""

    @abstractmethod
    def draw(self, folder: Path) -> None:
        """Draw the results of the split that was finished last."""

    @abstractmethod
    def _score_constant(self, recordings: Sequence[Clip]) -> dict[str, float]:
        """Return the metrics of a model that reports every class all the time."""

    def add(self, clip_ids: Sequence[str], scores: Tensor, valid_frames: Tensor) -> None:
        if scores.isnan().any():
            raise FloatingPointError(
                "the model's scores are NaN: training has diverged. Try a lower optim.lr, "
                "or a higher trainer.precision"
            )
        rows = zip(clip_ids, scores.float().cpu().numpy(), valid_frames.tolist(), strict=True)
        for clip_id, clip_scores, frames in rows:
            self._scores[clip_id] = clip_scores[:, : max(frames, 1)].copy()

    def compute_context(self, splits: Mapping[str, Sequence[Clip]]) -> dict[str, Any]:
        """Return the entries of metrics.json that help to interpret the scores of each split."""
        constant, unscored = {}, {}
        for split, clips in splits.items():
            recordings = [*{each.id: each for each, _ in map(find_origin, clips)}.values()]
            constant[split] = self._score_constant(recordings)
            present = {tag for each in recordings for tag in each.true_tags}
            unscored[split] = [name for name in self.classes if name not in present]
        return {"constant_detector": constant, "unscored_classes": unscored}

    def _take_from_all_ranks(self) -> dict[str, np.ndarray]:
        ranks = [self._scores]
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            ranks *= torch.distributed.get_world_size()
            torch.distributed.all_gather_object(ranks, self._scores)
        self._scores = {}
        return {clip_id: frames for rank in ranks for clip_id, frames in rank.items()}


class Scorer(BaseScorer):
    """Median-filters frame scores, and scores them against the events."""

    titles = METRIC_TITLES
    scores: dict[str, metrics.ClipScores]  # of the split that was finished last
    truth: dict[str, Sequence[Event]]

    def select_scores(self, outputs: Outputs) -> Tensor:
        return outputs[0].sigmoid()

    def finish(self, clips: Sequence[Clip]) -> dict[str, float]:
        self.scores, self.truth = {}, {}
        for clip, frames in self._join_windows(clips, self._take_from_all_ranks()):
            filtered = metrics.median_filter(frames, self.median_frames)
            self.scores[clip.id] = add_frame_edges(
                filtered, self.label_seconds, clip.audio.duration
            )
            self.truth[clip.id] = clip.true_events
        return metrics.evaluate(
            self.scores, self.truth, self.classes, collar=self.collar, threshold=self.threshold
        )

    def draw(self, folder: Path) -> None:
        split = self.scores, self.truth, self.classes
        pictures.psd_roc_figure(*split).savefig(folder / "psd_roc.png")
        pictures.detections_figure(*split, self.threshold).savefig(folder / "detections.png")

    def compute_context(self, splits: Mapping[str, Sequence[Clip]]) -> dict[str, Any]:
        return {"collar": self.collar, **super().compute_context(splits)}

    def _score_constant(self, recordings: Sequence[Clip]) -> dict[str, float]:
        truth = {each.id: each.true_events for each in recordings}
        seconds = {each.id: each.audio.duration for each in recordings}
        return metrics.evaluate_constant(truth, self.classes, durations=seconds, collar=self.collar)

    def _join_windows(
        self, clips: Sequence[Clip], scores: dict[str, np.ndarray]
    ) -> Iterator[tuple[Clip, np.ndarray]]:
        """Join the windows of each recording, so that an event across two of them is one event."""
        for _, group in groupby(clips, key=lambda clip: find_origin(clip)[0].id):
            windows = list(group)
            if any(window.id not in scores for window in windows):  # limit_val_batches is set
                yield from ((each, scores[each.id]) for each in windows if each.id in scores)
                continue
            parts = [
                _resize(scores[window.id], round(window.audio.duration / self.label_seconds))
                for window in windows[:-1]
            ]
            yield find_origin(windows[0])[0], np.hstack([*parts, scores[windows[-1].id]])


class TagScorer(BaseScorer):
    """Scores clip probabilities against tags. A recording gets the highest of its windows'."""

    titles = TAGGING_TITLES
    scores: dict[str, np.ndarray]  # of the split that was finished last
    truth: dict[str, Sequence[str]]

    def select_scores(self, outputs: Outputs) -> Tensor:
        return outputs[1][..., None]

    def finish(self, clips: Sequence[Clip]) -> dict[str, float]:
        added, self.scores, self.truth = self._take_from_all_ranks(), {}, {}
        for window in filter(lambda clip: clip.id in added, clips):
            clip, scores = find_origin(window)[0], added[window.id][:, 0]
            self.scores[clip.id] = np.maximum(self.scores.get(clip.id, scores), scores)
            self.truth[clip.id] = clip.true_tags
        return metrics.evaluate_tags(self.scores, self.truth, self.classes)

    def draw(self, folder: Path) -> None:
        figure = pictures.confusion_figure(self.scores, self.truth, self.classes)
        figure.savefig(folder / "confusion.png")

    def _score_constant(self, recordings: Sequence[Clip]) -> dict[str, float]:
        truth = {each.id: each.true_tags for each in recordings}
        scores = dict.fromkeys(truth, np.ones(len(self.classes)))
        return metrics.evaluate_tags(scores, truth, self.classes)


SCORERS: dict[str, type[Scorer | TagScorer]] = {"detection": Scorer, "tagging": TagScorer}


def format_results(columns: Mapping[str, Mapping[str, float]], context: Mapping[str, Any]) -> str:
    """Return a table of each split's scores, and of a constant detector's on the test split."""
    columns = {**columns, "constant": context["constant_detector"]["test"]}
    lines = [" " * 12 + "".join(f"{name:>12}" for name in columns)]
    for name in columns["constant"]:
        cells = "".join(f"{scores[name]:>12.3f}" for scores in columns.values())
        remark = f"  (collar {context['collar']:g} s)" if name == "event_f1" else ""
        lines.append(f"{(METRIC_TITLES | TAGGING_TITLES)[name]:<12}{cells}{remark}")
    lines.append("constant: the test scores of a model that reports every class all the time.")
    for split, names in context["unscored_classes"].items():
        if names:
            lines.append(f"Not in the {split} scores, with no example there: {', '.join(names)}")
    return "\n".join(lines)


def _resize(scores: np.ndarray, frames: int) -> np.ndarray:
    """Cut the scores to `frames`, or repeat the last frame."""
    return scores.take(range(frames), axis=1, mode="clip")
