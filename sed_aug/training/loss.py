"""The detector's loss."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from sed_aug.batch import Batch

_SCORE_MARGIN = 1e-6


def detection_loss(logits: Tensor, clip_scores: Tensor, batch: Batch, weak_weight: float) -> Tensor:
    """Cross-entropy over the valid label frames, plus `weak_weight` times that of the clips."""
    if batch.strong is None or batch.weak is None:
        raise ValueError("the loss needs strong and weak labels")
    valid = batch.valid_mask(logits.shape[-1])[:, None].expand_as(logits)
    frame_losses = binary_cross_entropy_with_logits(
        torch.where(valid, logits, 0.0), torch.where(valid, batch.strong, 0.0), reduction="none"
    )
    # Through logits, because CUDA's autocast refuses the cross-entropy of probabilities.
    clip_loss = binary_cross_entropy_with_logits(clip_scores.logit(_SCORE_MARGIN), batch.weak)
    return (frame_losses * valid).sum() / valid.sum().clamp(min=1) + weak_weight * clip_loss
