"""One class for each clip, as a row of probabilities that can be mixed."""

import numpy as np
import torch
from torch import Tensor

from sed_aug.batch import Batch

STREAM = "extra_weak.class_index"
IGNORED = -100  # the `ignore_index` of torch's losses


def probabilities(classes: Tensor, count: int) -> Tensor:
    """(B, count), with a row of zeros for a clip that losses ignore."""
    if classes.is_floating_point() and classes.shape[1:] == (count,):
        return classes  # An earlier Augmenter has made them.
    if classes.is_floating_point() or classes.numel() != len(classes):
        raise ValueError(
            f"class_index must hold one whole number for each clip, got {classes.dtype} of the "
            f"shape {tuple(classes.shape)}. Labels of the shape (B, K) go in keys as 'weak'"
        )
    if wrong := [k for k in classes.flatten().tolist() if not 0 <= k < count and k != IGNORED]:
        raise ValueError(
            f"with num_classes={count}, class_index must be from 0 to {count - 1}, or {IGNORED} "
            f"for a clip that the loss ignores, got {wrong[0]}"
        )
    return (classes.reshape(-1, 1) == torch.arange(count, device=classes.device)).float()


def normalised(rows: Tensor) -> Tensor:
    """A union of two classes sums to 2, and a splice of uneven clips to less or more than 1."""
    return rows / rows.sum(-1, keepdim=True).clamp(min=torch.finfo(rows.dtype).tiny)


def mixable_clips(batch: Batch) -> np.ndarray | None:
    """(B,): the clips that have a class, or None if no clip has to be left out of mixing."""
    rows = batch.extra_weak.get("class_index")
    has_class = None if rows is None else rows.any(-1).cpu().numpy()
    return None if has_class is None or has_class.all() else has_class
