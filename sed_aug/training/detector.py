"""The LightningModule that the recipe trains, with its loss and its learning-rate schedules."""

import math
from typing import Any, cast

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from sed_aug import arguments
from sed_aug.batch import Batch
from sed_aug.data.corpus import SUPERVISIONS
from sed_aug.data.datamodule import SEDDataModule
from sed_aug.data.dataset import UNKNOWN
from sed_aug.models.checkpoint import MODEL_KEY, make_entry
from sed_aug.models.protocol import Outputs, call_network
from sed_aug.training.config import OptimConfig
from sed_aug.training.long_clips import shorten_long_clips
from sed_aug.training.scoring import BaseScorer

_PROBABILITY_MARGIN = 1e-6  # keeps the logit of a clip probability finite
_RAMP_STEEPNESS = 5  # as in Laine and Aila's temporal ensembling, and the DCASE baseline


class Detector(LightningModule):
    """Trains a network on the batches of an `SEDDataModule`, and scores it.

    Args:
        network: A module that follows the protocol `sed_aug.models.Network`.
        scorer: Collects the scores of validation and test clips.
        settings: The config of the run as plain values, which each checkpoint stores.
        optim: The optimiser's settings and the weights of the losses.
    """

    scored_weights = "network"  # the submodule that is scored, and that predicts

    def __init__(
        self,
        network: nn.Module,
        scorer: BaseScorer,
        settings: dict[str, Any] | None = None,
        optim: OptimConfig | None = None,
    ) -> None:
        super().__init__()
        optim = optim or OptimConfig()
        self.network = network
        self.scorer = scorer
        self.settings = settings or {}
        self.lr = arguments.positive("lr", optim.lr)
        self.encoder_lr = optim.encoder_lr
        if self.encoder_lr is not None:
            arguments.number("encoder_lr", self.encoder_lr, low=0)
            if not isinstance(getattr(network, "encoder", None), nn.Module):
                raise ValueError(
                    f"optim.encoder_lr needs a model with the attribute `encoder`, which "
                    f"{type(network).__name__} does not have"
                )
        self.weight_decay = arguments.number("weight_decay", optim.weight_decay, low=0)
        self.weak_weight = arguments.number("weak_weight", optim.weak_weight, low=0)
        self.pseudo_weight = arguments.number("pseudo_weight", optim.pseudo_weight, low=0)
        self.weak_on_strong = arguments.flag("weak_on_strong", optim.weak_on_strong)
        self.schedule = _SCHEDULES[arguments.choice("schedule", optim.schedule, _SCHEDULES)]
        self.warm_up = arguments.number("warm_up", optim.warm_up, 0, 1)

    def forward(
        self, features: Tensor, lengths: Tensor, embeddings: Tensor | None = None
    ) -> Outputs:
        return call_network(getattr(self, self.scored_weights), features, lengths, embeddings)

    def compute_loss(self, outputs: Outputs, batch: dict[str, Any]) -> Tensor:
        targets = select_targets(batch)
        return detection_loss(
            *outputs, targets, self.weak_weight, self.pseudo_weight, self.weak_on_strong
        )

    def training_step(self, batch: dict[str, Any], batch_idx: int) -> Tensor:
        if (seconds := self._data.window_seconds) is not None:
            frames = math.ceil(seconds / self.scorer.label_seconds)
            batch = shorten_long_clips(self.network, batch, frames)
        inputs = batch["features"], batch["lengths"], batch.get("embeddings")
        loss = self.compute_loss(call_network(self.network, *inputs), batch)
        self.log_mean("train/loss", loss, batch, prog_bar=True)
        return loss

    def validation_step(self, batch: dict[str, Any], batch_idx: int) -> None:
        outputs = self(batch["features"], batch["lengths"], batch.get("embeddings"))
        valid_frames = select_targets(batch).valid_frames(outputs[0].shape[-1])
        self.scorer.add(batch["clip_ids"], self.scorer.select_scores(outputs), valid_frames)

    def test_step(self, batch: dict[str, Any], batch_idx: int) -> None:
        self.validation_step(batch, batch_idx)

    def on_validation_epoch_end(self) -> None:
        self._log_metrics("val")

    def on_test_epoch_end(self) -> None:
        self._log_metrics("test")

    def configure_optimizers(self) -> Any:
        groups: list[dict[str, Any]] = [{"params": list(self.parameters())}]
        if self.encoder_lr is not None:
            encoder = dict.fromkeys(self.network.get_submodule("encoder").parameters())
            groups[0]["params"] = [each for each in self.parameters() if each not in encoder]
            groups.append({"params": list(encoder), "lr": self.encoder_lr})
        optimizer = torch.optim.AdamW(groups, self.lr, weight_decay=self.weight_decay)
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: self.schedule(self.compute_progress(step), self.warm_up)
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        longest = max(clip.audio.duration for clip in self._data.clips("train"))
        seconds = float(min(longest, self._data.window_seconds or math.inf))
        checkpoint[MODEL_KEY] = make_entry(
            self.scorer.classes, self.settings, self.scored_weights, seconds
        )

    def compute_progress(self, step: int) -> float:
        """Return the fraction of the training that is done in the middle of `step`.

        At the start or the end of the step, the first or the last learning rate would be 0.
        """
        return (step + 0.5) / max(self.trainer.estimated_stepping_batches, 1)

    def log_mean(self, name: str, value: Tensor, batch: dict[str, Any], **options: Any) -> None:
        """Log the mean of `value` over the clips of the epoch, on all ranks."""
        size = len(batch["lengths"])
        self.log(
            name, value, on_step=False, on_epoch=True, sync_dist=True, batch_size=size, **options
        )

    def _log_metrics(self, split: str) -> None:
        for name, value in self.scorer.finish(self._data.clips(split)).items():
            in_bar = name in ("psds1", "event_f1", "map", "accuracy")
            self.log(f"{split}/{name}", value, prog_bar=in_bar, sync_dist=True)

    @property
    def _data(self) -> SEDDataModule:
        return cast(Any, self.trainer).datamodule  # Lightning does not annotate it


def select_targets(batch: dict[str, Any]) -> Batch:
    """Return what the losses read. Its groups are the kinds of labels, not the clips' sources."""
    names = "features", "lengths", "strong", "weak", "pseudo_strong", "extra_strong"
    kinds = batch.get("supervision", batch.get("groups"))
    return Batch(**{name: batch[name] for name in names if name in batch}, groups=kinds)


def detection_loss(
    logits: Tensor,
    clip_probabilities: Tensor,
    batch: Batch,
    weak_weight: float,
    pseudo_weight: float = 1.0,
    weak_on_strong: bool = True,
) -> Tensor:
    """Add up the cross-entropies with the frame labels, the clip labels and any pseudo-labels.

    Each is a mean over the clips that have such labels, and ignores padding. Without
    `weak_on_strong`, clips with frame labels have no loss on their clip labels. What nobody
    has reviewed has no loss, and neither has the clip label of a class that could be hidden there.
    """
    if batch.strong is None or batch.weak is None:
        raise ValueError("the loss needs strong and weak labels")
    valid = batch.valid_mask(logits.shape[-1])[:, None]
    is_strong, is_weak = _has_supervision(batch, "strong"), _has_supervision(batch, "weak")
    has_frame_label = valid & is_strong[..., None]
    is_tagged = is_weak | is_strong if weak_on_strong else is_weak
    if (unknown := batch.extra_strong.get(UNKNOWN)) is not None:
        is_unknown = (unknown > 0) & valid
        # Even events that are mixed into it are left out: alone, they would bias the loss.
        has_frame_label = has_frame_label & ~is_unknown
        is_tagged = is_tagged & ~is_unknown.any(-1)
    loss = _cross_entropy(logits, batch.strong, has_frame_label)
    # CUDA's autocast refuses the cross-entropy of probabilities.
    clip_logits = clip_probabilities.logit(_PROBABILITY_MARGIN)
    loss = loss + weak_weight * _cross_entropy(clip_logits, batch.weak, is_tagged)
    if batch.pseudo_strong is not None:
        loss = loss + pseudo_weight * _cross_entropy(logits, batch.pseudo_strong, valid)
    return loss


def _has_supervision(batch: Batch, supervision: str) -> Tensor:
    """Return a mask (B, 1) of the clips with this kind of labels."""
    groups = torch.zeros_like(batch.valid_frames()) if batch.groups is None else batch.groups
    return (groups == SUPERVISIONS.index(supervision))[:, None]


def _cross_entropy(logits: Tensor, labels: Tensor, mask: Tensor) -> Tensor:
    logits, labels = logits.where(mask, 0), labels.where(mask, 0)
    return masked_mean(binary_cross_entropy_with_logits(logits, labels, reduction="none"), mask)


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    return values.where(mask, 0).sum() / mask.expand_as(values).sum().clamp(min=1)


def ramp_schedule(progress: float, warm_up: float) -> float:
    """Rise as a Gaussian to 1 over the fraction `warm_up` of the training, and stay there."""
    if progress >= warm_up:
        return 1.0
    return math.exp(-_RAMP_STEEPNESS * (1 - progress / warm_up) ** 2)


def cosine_schedule(progress: float, warm_up: float) -> float:
    """Fall from 1 to 0 as a half cosine, times a linear rise over the fraction `warm_up`."""
    rise = progress / warm_up if progress < warm_up else 1.0
    return rise * (1 + math.cos(math.pi * min(progress, 1))) / 2


_SCHEDULES = {"cosine": cosine_schedule, "ramp": ramp_schedule}
