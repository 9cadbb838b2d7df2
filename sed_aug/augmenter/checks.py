"""Refusing a batch that moving time or mixing clips would corrupt."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sed_aug.augmenter import axes
from sed_aug.augmenter.containers import Path, arrays, as_key, read
from sed_aug.augmenter.layout import Layout, Paths
from sed_aug.batch import Batch, Kind
from sed_aug.primitives import Primitive

_ROUNDING = 1e-6  # of labels that the user's own code has blended
_BITS_OF_ONE = np.float32(1).view(np.uint32)
_MOST_REMEMBERED = 1000
_MEANINGS = {  # by the number of axes
    1: {"class_index": "class indices (B,)"},
    2: {
        "weak": "clip labels (B, K)",
        "class_mask": "the classes that each clip's labels cover (B, K)",
        "clip_embeddings": "one vector for each clip (B, D)",
    },
    3: {"strong": "frame labels (B, K, T)", "embeddings": "other values in time (B, D, T)"},
}


def check_label_range(batch: Batch) -> None:
    """Labels on a GPU are not read, since that would make it wait."""
    for name, labels in batch.streams(Kind.FRAME_LABELS, Kind.CLIP_LABELS).items():
        if not labels.is_cpu or labels.dtype == torch.bool or _are_probabilities(labels):
            continue
        if labels.ndim == 3:
            labels = labels.mT[batch.valid_mask(labels.shape[-1])]
            if not labels.numel() or _are_probabilities(labels):
                continue
        wrong = labels[~((labels >= -_ROUNDING) & (labels <= 1 + _ROUNDING))]
        value = (wrong.max() if (wrong > 1).any() else wrong[0]).item()
        if name.endswith("in frame 0"):
            name = "strong"
        raise ValueError(
            f"{name} holds {value:g}, but labels must lie between 0 and 1. "
            + _range_advice(name, value)
        )


def _are_probabilities(labels: Tensor) -> bool:
    # As unsigned integers, negative numbers and NaN lie above 1, so one quick pass finds them all.
    is_plain = labels.dtype == torch.float32 and type(labels) is Tensor
    if is_plain and labels.detach().numpy().view(np.uint32).max() <= _BITS_OF_ONE:
        return True
    lowest, highest = labels.detach().aminmax()
    return lowest.item() >= -_ROUNDING and highest.item() <= 1 + _ROUNDING  # NaN fails both


def _range_advice(name: str, value: float) -> str:
    is_whole = float(value).is_integer()
    if "strong" in name and (value != value or (is_whole and value < 0)):
        return (
            "If that marks padding, name the clips' valid lengths in keys, as 'lengths'. A label "
            "frame is valid if any part of it lies within the clip's length"
        )
    if "strong" in name and is_whole:
        return (
            "Frame labels need one row for each class. One class for each clip goes in keys as "
            "'class_index'"
        )
    if is_whole:
        return "Class indices go in keys as 'class_index', with num_classes="
    return "Logits and other values go in keys as 'embeddings' or 'clip_embeddings'"


class LeftBehindCheck:
    """Raises if an entry with a row for each clip would stay as it is while the clips change."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        # Seen without a row for each clip, so a later batch of their size is a coincidence.
        self._unrelated: set[tuple[Path, tuple[int, ...]]] = set()

    def __call__(
        self,
        container: Any,
        paths: Paths,
        batch: Batch,
        steps: Sequence[Primitive],
        accounted_for: Collection[Path] = (),
    ) -> None:
        layout = self.layout
        mixes = layout.batched and any(step.mixes for step in steps)
        if not mixes and all(step.mixes for step in steps):
            return  # One example has no partner.
        has_labels = bool(batch.streams(Kind.FRAME_LABELS, Kind.CLIP_LABELS))
        fewest_axes = 1 if mixes and not has_labels else 2
        skipped = {*paths.values(), *layout.passed_through(container), *accounted_for}
        skipped |= {(*parent, name) for parent in _parents(paths) for name in layout.ignored}
        found = [
            (path, array)
            for path, array in arrays(container, skipped)
            if (path, tuple(array.shape)) not in self._unrelated
        ]
        if not has_labels and layout.batched and batch.signal.ndim == 3:
            _refuse_single_example(batch, found)
        left = {
            path: shape
            for path, shape in self._with_rows(container, paths, found, batch.clips)
            if len(shape) >= fewest_axes
        }
        if left:
            raise ValueError(self._advice(container, paths, left, batch.frames))

    def _with_rows(
        self, container: Any, paths: Paths, found: list[tuple[Path, Any]], clips: int
    ) -> Iterator[tuple[Path, tuple[int, ...]]]:
        """Each entry that has a row for each clip, with its shape in a batch."""
        around_fields = _parents(paths)
        for path, array in found:
            shape = tuple(array.shape)
            if not self.layout.batched:
                yield path, (1, *shape)
            elif shape[:1] == (clips,):
                yield path, shape
            elif lists := [
                path[:depth]
                for depth in range(len(path))
                if path[:depth] not in around_fields
                and isinstance(rows := read(container, path[:depth]), list | tuple)
                and len(rows) == clips
            ]:
                yield lists[0], (clips, *shape)
            elif len(self._unrelated) < _MOST_REMEMBERED:
                self._unrelated.add((path, shape))

    def _advice(
        self, container: Any, paths: Paths, left: dict[Path, tuple[int, ...]], frames: int
    ) -> str:
        (path, shape), key = next(iter(left.items())), as_key(next(iter(left)))
        keys = {name: at and as_key(at) for name, at in self.layout.keys.items()}
        lines = [
            f"the chain moves time or mixes clips, but the entry {key!r} of the shape "
            f"{shape if self.layout.batched else shape[1:]} would stay as it is. Say what it holds:"
        ]
        meanings = _MEANINGS.get(len(shape), {})
        if len(shape) > 1 and isinstance(read(container, path), list | tuple):
            meanings = {}
            lines.append("  labels or embeddings: pad them into one tensor, and name it in keys")
        elif path[-1:] == ("waveform",):
            meanings = {}
        for field, meaning in meanings.items():
            field = f"extra_{field}.{path[-1]}" if field in paths else field
            more = ", num_classes=K" if field == "class_index" else ""
            lines.append(f"  {meaning}: keys={keys | {field: key}}{more}")
        if len(shape) == 2 and meanings:
            one_class = (
                "  a value for each frame (B, T): make it (B, 1, T), and name it as 'strong'"
            )
            lines.insert(1 if axes.fit(frames, shape[1] or 1) else len(lines), one_class)
        passing = tuple(as_key(each) for each in (*self.layout.passthrough, path))
        lines.append(f"  something that is meant to stay as it is: passthrough={passing}")
        if others := [repr(as_key(each)) for each in left if each != path]:
            lines.append(f"The same holds for {', '.join(others)}.")
        return "\n".join(lines)


def _parents(paths: Paths) -> set[Path]:
    return {(), *(path[:depth] for path in paths.values() for depth in range(len(path)))}


def _refuse_single_example(batch: Batch, found: list[tuple[Path, Tensor | np.ndarray]]) -> None:
    """No labels are known, and no other entry has as many rows as the features."""
    if any(array.shape[:1] == (batch.clips,) for _, array in found):
        return
    for path, array in found:
        is_in_time = array.ndim == 2 and axes.fit(batch.frames, array.shape[1] or 1)
        if is_in_time or (batch.clips <= 2 and array.ndim <= 2):
            raise ValueError(
                f"the entry {as_key(path)!r} of the shape {tuple(array.shape)} looks like the "
                f"labels of one example, whose features {tuple(batch.signal.shape)} have "
                "channels. If so, pass batched=False and name it in keys; otherwise pass "
                f"passthrough={(as_key(path),)}"
            )
