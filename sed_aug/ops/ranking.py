"""The highest scores along the last axis."""

from typing import Any

import torch
from torch import Tensor

from sed_aug import arguments
from sed_aug.ops.convert import as_integers, as_tensor, in_order, widen


def top_k(x: Any, k: int, sorted: bool = True) -> tuple[Tensor, Tensor]:
    """The `k` largest values and their indices. If `sorted`, they fall and ties keep order."""
    x = as_tensor("x", x, min_ndim=1)
    k = arguments.integer("k", k, low=0, high=x.shape[-1])
    scores = x.byte() if x.dtype == torch.bool else in_order(widen(x), x.dtype)
    if sorted:
        # `topk` orders ties differently on each device.
        indices = scores.argsort(dim=-1, descending=True, stable=True)[..., :k].contiguous()
    else:
        indices = scores.topk(k, sorted=False).indices
    return in_order(scores.gather(-1, indices), x.dtype).to(x.dtype), indices


def in_top_k(targets: Any, predictions: Any, k: int) -> Tensor:
    """Whether fewer than `k` of `predictions` (..., classes) beat those of the `targets` (...).

    So ties count as in. A target out of range is never in, nor is one whose score is NaN.
    """
    predictions = as_tensor("predictions", predictions, min_ndim=1)
    scores = in_order(widen(predictions), predictions.dtype)
    targets = as_integers("targets", targets).to(scores.device)
    k = arguments.integer("k", k, low=0)
    if targets.shape != scores.shape[:-1]:
        raise ValueError(
            f"targets must have shape {tuple(scores.shape[:-1])} for predictions of shape "
            f"{tuple(scores.shape)}, got {tuple(targets.shape)}"
        )
    classes = scores.shape[-1]
    if classes == 0:
        return torch.zeros_like(targets, dtype=torch.bool)
    nearest = targets.clamp(0, classes - 1)
    own = scores.gather(-1, nearest[..., None])
    return ((scores > own).sum(-1) < k) & (targets == nearest) & ~own[..., 0].isnan()
