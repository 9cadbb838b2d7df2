"""Collecting a split's frame scores, and scoring them."""

from collections.abc import Sequence

import numpy as np
import torch.distributed
from torch import Tensor

from sed_aug import arguments, metrics
from sed_aug.data import Clip


class Scorer:
    """Median-filters frame scores, and holds them until the split is complete.

    Args:
        label_seconds: the duration of a frame.
        median_seconds: the filter's width, rounded to an odd number of frames.
        collar: event F1's tolerance, in seconds.
        threshold: the score above which the F1 metrics count a detection.
    """

    def __init__(
        self,
        classes: Sequence[str],
        label_seconds: float,
        median_seconds: float = 0.45,
        collar: float = 0.2,
        threshold: float = 0.5,
    ) -> None:
        self.classes = classes
        self.label_seconds = label_seconds
        width = arguments.number("median_seconds", median_seconds, low=0) / label_seconds
        self.median_frames = 2 * int(width / 2) + 1
        self.collar = arguments.number("collar", collar, low=0)
        self.threshold = arguments.number("threshold", threshold, 0, 1)
        self._scores: dict[str, np.ndarray] = {}

    def add(self, clip_ids: Sequence[str], scores: Tensor, valid_frames: Tensor) -> None:
        if scores.isnan().any():
            raise FloatingPointError(
                "the model's scores are NaN: training has diverged. Try a lower optim.lr, "
                "or a higher trainer.precision"
            )
        rows = zip(clip_ids, scores.float().cpu().numpy(), valid_frames.tolist(), strict=True)
        for clip_id, clip_scores, frames in rows:
            valid = clip_scores[:, : max(frames, 1)]
            self._scores[clip_id] = metrics.median_filter(valid, self.median_frames)

    def finish(self, clips: Sequence[Clip]) -> dict[str, float]:
        """The metrics of those `clips` that any rank has added. Each counts once."""
        ranks = [self._scores]
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            ranks *= torch.distributed.get_world_size()
            torch.distributed.all_gather_object(ranks, self._scores)
        scores = {clip_id: frames for rank in ranks for clip_id, frames in rank.items()}
        self._scores = {}
        seen = [clip for clip in clips if clip.id in scores]
        return metrics.evaluate(
            {clip.id: self._timed(scores[clip.id], clip.audio.duration) for clip in seen},
            {clip.id: clip.events for clip in seen},
            self.classes,
            collar=self.collar,
            threshold=self.threshold,
        )

    def _timed(self, scores: np.ndarray, duration: float) -> metrics.ClipScores:
        onsets = np.arange(scores.shape[1]) * self.label_seconds
        # A centred front end can have a last frame that starts where the clip ends.
        onsets = onsets[(onsets < duration - 1e-5) | (onsets == 0)]
        return metrics.ClipScores(scores[:, : len(onsets)], np.append(onsets, duration))
