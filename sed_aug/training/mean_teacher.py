"""Semi-supervised training with an averaged teacher (Tarvainen and Valpola, 2017)."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from sed_aug import arguments
from sed_aug.augment import Views
from sed_aug.augment.base import Augmentation
from sed_aug.augmenter.augmenter import Augmenter, BatchContext, run_augmenters
from sed_aug.batch import Batch
from sed_aug.callbacks.base import BatchCallback
from sed_aug.models.protocol import Outputs, call_network
from sed_aug.training.config import OptimConfig, TeacherConfig
from sed_aug.training.detector import Detector, masked_mean, ramp_schedule, select_targets
from sed_aug.training.scoring import BaseScorer


class MeanTeacher(Detector):
    """A detector that also learns to agree with a teacher, the moving average of its own weights.

    For the first 1 / (1 - decay) steps, the teacher is the plain mean of all students so far. As
    in the DCASE baseline, it has dropout and its own batch statistics in training.
    """

    def __init__(
        self,
        network: nn.Module,
        scorer: BaseScorer,
        settings: dict[str, Any] | None = None,
        optim: OptimConfig | None = None,
        teacher: TeacherConfig | None = None,
    ) -> None:
        super().__init__(network, scorer, settings, optim)
        teacher = teacher or TeacherConfig()
        self.teacher = copy.deepcopy(network).requires_grad_(False)
        self.decay = arguments.number("teacher.decay", teacher.decay, 0, 1)
        self.consistency_weight = arguments.number("teacher.weight", teacher.weight, low=0)
        self.consistency_warm_up = arguments.number("teacher.warm_up", teacher.warm_up, 0, 1)
        if arguments.choice("teacher.scored", teacher.scored, ("teacher", "student")) == "teacher":
            self.scored_weights = "teacher"

    def on_fit_start(self) -> None:
        if self.trainer.precision in ("16-true", "bf16-true"):
            raise ValueError(
                f"in {self.trainer.precision}, the teacher's small updates would be rounded away: "
                "use a mixed precision"
            )

    def compute_loss(self, student: Outputs, batch: dict[str, Any]) -> Tensor:
        features = batch.get("teacher_features", batch["features"])
        with torch.no_grad():
            teacher = call_network(
                self.teacher, features, batch["lengths"], batch.get("embeddings")
            )
        progress = self.compute_progress(self.global_step)
        weight = self.consistency_weight * ramp_schedule(progress, self.consistency_warm_up)
        consistency = consistency_loss(student, teacher, select_targets(batch))
        self.log_mean("train/consistency", consistency, batch)
        return super().compute_loss(student, batch) + weight * consistency

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        super().optimizer_step(*args, **kwargs)
        student_fraction = max(1 - self.decay, 1 / (self.global_step + 1))
        pairs = zip(self.teacher.parameters(), self.network.parameters(), strict=True)
        for average, weights in pairs:
            average.lerp_(weights.detach(), student_fraction)


def consistency_loss(student: Outputs, teacher: Outputs, batch: Batch) -> Tensor:
    """Add the mean squared differences of the frame and clip probabilities, ignoring padding."""
    valid = batch.valid_mask(student[0].shape[-1])[:, None]
    frames = (student[0].sigmoid() - teacher[0].sigmoid()).square()
    return masked_mean(frames, valid) + mse_loss(student[1], teacher[1])


class TwoViews(BatchCallback):
    """Augments the batches of an `SEDDataModule` for the student, and adds `teacher_features`.

    The two views share every draw that moves or mixes labels, so their frames can be compared.
    """

    def __init__(self, chain: Augmentation) -> None:
        super().__init__()
        self.augmenter = Augmenter(Views(chain, aligned=True), time_major=())

    @staticmethod
    def transform_batch(callbacks: Sequence[tuple[Any, BatchContext]], batch: Any) -> Any:
        for callback, context in callbacks:
            student, teacher = run_augmenters([(callback.augmenter, context)], batch)
            batch = student | {"teacher_features": teacher["features"]}
        return batch
