"""The LightningModule that the recipe trains."""

import math
from typing import Any

import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn

from sed_aug import arguments
from sed_aug.batch import Batch
from sed_aug.training.loss import detection_loss
from sed_aug.training.scoring import Scorer

CHECKPOINT_VERSION = 1
_WARM_UP_SHARE = 0.1


class Detector(LightningModule):
    """Trains `network` on the batches of an `SEDDataModule`, and scores it.

    Args:
        network: from features and lengths to frame logits and clip scores, like `CRNN`.
        settings: plain values for checkpoints to carry, such as the front end's and the model's.
        lr: AdamW's peak learning rate, between a linear warm-up and a cosine decay.
        weak_weight: of the clip labels' loss, beside the frame labels'.
    """

    def __init__(
        self,
        network: nn.Module,
        scorer: Scorer,
        settings: dict[str, Any] | None = None,
        lr: float = 3e-3,
        weight_decay: float = 0.01,
        weak_weight: float = 0.5,
    ) -> None:
        super().__init__()
        self.network = network
        self.scorer = scorer
        self.settings = settings or {}
        self.lr = arguments.positive("lr", lr)
        self.weight_decay = arguments.number("weight_decay", weight_decay, low=0)
        self.weak_weight = arguments.number("weak_weight", weak_weight, low=0)

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        return self.network(features, lengths)

    def training_step(self, batch: dict[str, Any], batch_idx: int) -> Tensor:
        streams = _streams(batch)
        logits, clip_scores = self(batch["features"], batch["lengths"])
        loss = detection_loss(logits, clip_scores, streams, self.weak_weight)
        self.log(
            "train/loss",
            loss,
            on_step=False,
            on_epoch=True,
            prog_bar=True,
            sync_dist=True,
            batch_size=streams.clips,
        )
        return loss

    def validation_step(self, batch: dict[str, Any], batch_idx: int) -> None:
        logits, _ = self(batch["features"], batch["lengths"])
        valid_frames = _streams(batch).valid_frames(logits.shape[-1])
        self.scorer.add(batch["clip_ids"], logits.sigmoid(), valid_frames)

    def test_step(self, batch: dict[str, Any], batch_idx: int) -> None:
        self.validation_step(batch, batch_idx)

    def on_validation_epoch_end(self) -> None:
        self._log_metrics("val")

    def on_test_epoch_end(self) -> None:
        self._log_metrics("test")

    def configure_optimizers(self) -> OptimizerLRScheduler:
        optimizer = torch.optim.AdamW(self.parameters(), self.lr, weight_decay=self.weight_decay)
        steps = max(self.trainer.estimated_stepping_batches, 1)

        def factor(step: int) -> float:
            warm_up = min((step + 1) / (_WARM_UP_SHARE * steps), 1)
            return warm_up * (1 + math.cos(math.pi * min(step / steps, 1))) / 2

        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, factor)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["sed_aug"] = {
            "version": CHECKPOINT_VERSION,
            "classes": list(self.scorer.classes),
            "settings": self.settings,
        }

    def _log_metrics(self, split: str) -> None:
        clips = vars(self.trainer)["datamodule"].clips(split)
        for name, value in self.scorer.finish(clips).items():
            self.log(
                f"{split}/{name}", value, prog_bar=name in ("psds1", "event_f1"), sync_dist=True
            )


def _streams(batch: dict[str, Any]) -> Batch:
    return Batch(**{name: batch[name] for name in ("features", "lengths", "strong", "weak")})
