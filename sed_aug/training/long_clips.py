"""Training on tagged clips of any length, in the memory of one window."""

from typing import Any

import torch
from torch import Tensor

from sed_aug.arguments import ceil_div
from sed_aug.models.protocol import call_network, in_trial

_PARTS = 4  # of a window
_SIGNALS = "features", "teacher_features"
_LABELS = "strong", "pseudo_strong", "embeddings"


def shorten_long_clips(network: Any, batch: dict[str, Any], window_frames: int) -> dict[str, Any]:
    """Replace each clip that is longer than a window by those of its parts that matter most.

    Tags do not say which part holds a sound, and giving them to every part would teach that
    silence is that sound. A long clip scores as its best part does, so its loss depends on the
    parts in which the network finds its tags most likely, and on its strongest false alarm.

    Args:
        window_frames: The length of a window, in label frames.
    """
    pool, size = network.time_pool, ceil_div(window_frames + 1, _PARTS)
    if batch["features"].shape[-1] <= size * _PARTS * pool:
        return batch
    tags = batch["weak"].cpu() > 0
    count = max(_PARTS, int(tags.sum(1).max()) + 1)  # Every tag needs a part.
    if batch["features"].shape[-1] <= (width := size * count) * pool:
        return batch
    lengths, device = batch["lengths"].tolist(), batch["lengths"].device
    frames = torch.arange(width).repeat(len(lengths), 1)
    for row, length in enumerate(lengths):
        if length > width * pool:
            total = ceil_div(length, pool)
            starts = torch.linspace(0, total - size, ceil_div(total, size)).round().long()
            parts = starts[:, None] + torch.arange(size)
            scores = _score_parts(network, batch, row, parts.to(device))
            chosen = [*dict.fromkeys(_rank_parts(scores, tags[row]))][:count]
            frames[row] = parts[sorted(chosen)].flatten()
    frames = frames.to(device)
    shortened = {key: _take(batch[key], frames, pool) for key in _SIGNALS if key in batch}
    shortened |= {key: _take(batch[key], frames) for key in _LABELS if key in batch}
    extra = {name: _take(each, frames) for name, each in batch.get("extra_strong", {}).items()}
    lengths = batch["lengths"].clamp(max=width * pool)
    return batch | shortened | {"extra_strong": extra, "lengths": lengths}


def _score_parts(network: Any, batch: dict[str, Any], row: int, parts: Tensor) -> Tensor:
    """Return the clip probabilities (parts, K) of one row, whose parts have these label frames."""
    pool, scores = network.time_pool, []
    with in_trial(network), torch.no_grad():
        for some in parts.split(_PARTS * len(batch["lengths"])):
            rows = {
                key: batch[key][row].expand(len(some), *batch[key].shape[1:])
                for key in ("features", "embeddings")
                if key in batch
            }
            features = _take(rows["features"], some, pool)
            embeddings = _take(rows["embeddings"], some) if "embeddings" in rows else None
            lengths = torch.full_like(some[:, 0], features.shape[-1])
            scores.append(call_network(network, features, lengths, embeddings)[1])
    return torch.cat(scores).cpu()


def _rank_parts(scores: Tensor, is_tag: Tensor) -> list[int]:
    """List the best part for each tag and for a false alarm, then the second best, and so on."""
    false_alarms = scores.masked_fill(is_tag, 0).amax(1, keepdim=True)
    wanted = torch.cat([scores[:, is_tag], false_alarms], 1)
    return wanted.argsort(dim=0, descending=True, stable=True).flatten().tolist()


def _take(values: Tensor, frames: Tensor, pool: int = 1) -> Tensor:
    """Gather the label `frames` (B, N) from (B, ..., T), which has `pool` frames for each."""
    index = (frames[..., None] * pool + torch.arange(pool, device=frames.device)).flatten(1)
    index = index.clamp(max=values.shape[-1] - 1).view(len(index), *[1] * (values.ndim - 2), -1)
    return values.gather(-1, index.expand(*values.shape[:-1], -1))
