"""The detector's losses. None of them sees padding."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, mse_loss

from sed_aug.batch import Batch
from sed_aug.data.corpus import SUPERVISIONS

Outputs = tuple[Tensor, Tensor]  # frame logits (B, K, T'), and clip scores (B, K)

_SCORE_MARGIN = 1e-6


def detection_loss(
    logits: Tensor,
    clip_scores: Tensor,
    batch: Batch,
    weak_weight: float,
    pseudo_weight: float = 1.0,
    weak_on_strong: bool = True,
) -> Tensor:
    """Cross-entropies with the frame labels, the clip labels and any pseudo-labels.

    Each is a mean over the clips that have such labels; without `weak_on_strong`, clips with
    frame labels have no clip loss.
    """
    if batch.strong is None or batch.weak is None:
        raise ValueError("the loss needs strong and weak labels")
    valid = batch.valid_mask(logits.shape[-1])[:, None]
    is_strong, is_weak = _has(batch, "strong"), _has(batch, "weak")
    loss = _cross_entropy(logits, batch.strong, valid & is_strong[..., None])
    # Through logits, because CUDA's autocast refuses the cross-entropy of probabilities.
    tagged = is_weak | is_strong if weak_on_strong else is_weak
    loss = loss + weak_weight * _cross_entropy(clip_scores.logit(_SCORE_MARGIN), batch.weak, tagged)
    if batch.pseudo_strong is not None:
        loss = loss + pseudo_weight * _cross_entropy(logits, batch.pseudo_strong, valid)
    return loss


def consistency_loss(student: Outputs, teacher: Outputs, batch: Batch) -> Tensor:
    """The mean squared differences of their frame scores and of their clip scores."""
    valid = batch.valid_mask(student[0].shape[-1])[:, None]
    frames = (student[0].sigmoid() - teacher[0].sigmoid()).square()
    return _mean(frames, valid) + mse_loss(student[1], teacher[1])


def _has(batch: Batch, supervision: str) -> Tensor:
    """(B, 1)"""
    groups = torch.zeros_like(batch.valid_frames()) if batch.groups is None else batch.groups
    return (groups == SUPERVISIONS.index(supervision))[:, None]


def _cross_entropy(logits: Tensor, labels: Tensor, counted: Tensor) -> Tensor:
    logits, labels = logits.where(counted, 0), labels.where(counted, 0)
    return _mean(binary_cross_entropy_with_logits(logits, labels, reduction="none"), counted)


def _mean(values: Tensor, counted: Tensor) -> Tensor:
    return values.where(counted, 0).sum() / counted.expand_as(values).sum().clamp(min=1)
