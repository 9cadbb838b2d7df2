"""Converting between a user's own batch and a `Batch`."""

import copy
import dataclasses
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from sed_aug import arguments
from sed_aug.augmenter.axes import TimeAxes, check_axis_count
from sed_aug.augmenter.containers import (
    EntryPath,
    Key,
    Keys,
    as_path,
    get_entry,
    list_entries,
    locate_fields,
    parse_keys,
    replace_entry,
    resolve_path,
)
from sed_aug.batch import Batch, merge_fields
from sed_aug.scale import Scale
from sed_aug.torch_compat import to_device

# Where each field is. Further streams have names such as "extra_weak.tags".
Paths = dict[str, EntryPath]

SIGNALS = ("features", "waveform")
_FIELDS = tuple(field.name for field in dataclasses.fields(Batch))
_EXTRAS = tuple(name for name in _FIELDS if name.startswith("extra_"))
_SETTINGS = ("scale", "sample_rate", "level_channels")
# These names have other uses. An entry is the field if it has this many axes, and this size on one.
_KNOWN_BY_SHAPE = {"events": (3, -1, 5), "directions": (4, -2, 3)}

# Two forms of labels become clip labels inside the Batch, so that no step in time moves them.
_CLASS_INDEX = "extra_weak.class_index"
WEAK_IN_FRAME_0 = "extra_weak.in frame 0"
_IGNORE_INDEX = -100  # as in torch's losses


class BatchAdapter:
    """Reads a user's batch into a Batch, and writes the results back.

    The arguments are those of `Augmenter`. With `takes_audio`, the batch's signal is a waveform,
    even if `keys` calls it "features".
    """

    def __init__(
        self,
        keys: Keys | None,
        scale: Scale | str | None,
        time_axes: TimeAxes,
        *,
        groups: Sequence[int] | None = None,
        weak_group: int | None = None,
        sample_rate: int | None = None,
        level_channels: Sequence[int] | None = None,
        batched: bool = True,
        num_classes: int | None = None,
        passthrough: Sequence[Key] = (),
        takes_audio: bool = False,
    ) -> None:
        extra_streams = [name for name in keys or () if str(name).partition(".")[0] in _EXTRAS]
        self.keys = parse_keys(keys, [*_FIELDS, "class_index", *extra_streams])
        # `keys` stays as the user wrote it, for error messages. `given` is what is looked up.
        self.given = dict(self.keys)
        self.takes_audio = takes_audio
        if takes_audio:
            if self.given.get("features") is not None:
                self.given.setdefault("waveform", self.given["features"])
            self.given["features"] = None
        self.time_axes = time_axes
        self.batched = arguments.flag("batched", batched)
        self.passthrough = [as_path(key) for key in as_path(passthrough)]

        self.num_classes = num_classes
        self.fields = {*_FIELDS}
        if num_classes is not None:
            arguments.integer("num_classes", num_classes, low=1)
            self.fields.add("class_index")
        elif self.given.get("class_index") is not None:
            raise ValueError("class_index needs num_classes=, the number of classes")

        fixed = {
            "scale": None if scale is None else Scale.of(scale),
            "groups": groups if groups is None or isinstance(groups, Tensor) else tuple(groups),
            "sample_rate": sample_rate,
            "level_channels": level_channels,
        }
        self.fixed: dict[str, Any] = {name: v for name, v in fixed.items() if v is not None}
        # A batch's own sample rate is still read, so that a front end can refuse a wrong one.
        for name in self.fixed.keys() - {"sample_rate"}:
            if self.given.get(name) is not None:
                raise ValueError(f"give {name} either as {name}= or in keys, not both")
            self.given[name] = None
        self.ignored = {name for name, path in self.keys.items() if path is None} | {*self.fixed}
        self.weak_group = weak_group
        if weak_group is not None:
            sizes = self.fixed.get("groups")
            last = len(sizes) - 1 if isinstance(sizes, tuple) else np.inf
            arguments.integer("weak_group", weak_group, 0, last)

    def settings(self) -> tuple[object, ...]:
        """Return what two adapters must have in common to read the same paths in the same way."""
        groups = None if self.weak_group is None else self.fixed.get("groups")
        return self.time_axes.stated, self.batched, self.num_classes, self.weak_group, groups

    def restrict_to(self, *fields: str) -> "BatchAdapter":
        """Return a copy that ignores all other fields."""
        adapter = copy.copy(self)
        adapter.given = {name: path for name, path in self.given.items() if name in fields}
        adapter.fixed = {name: value for name, value in self.fixed.items() if name in fields}
        adapter.fields, adapter.weak_group = {*fields}, None
        return adapter

    def locate_passthrough(self, container: Any) -> set[EntryPath]:
        paths = set()
        for path in self.passthrough:
            # The entry may be optional. If its name is misspelt, the real entry is refused later.
            with suppress(ValueError):
                paths.add(resolve_path(container, path, "passthrough"))
        return paths

    def locate_streams(self, container: Any) -> Paths:
        """Return the paths of the fields that are present. They need not include a signal."""
        if isinstance(container, Tensor | np.ndarray) and not any(self.given.values()):
            return {"waveform" if self.takes_audio else "features": ()}
        passthrough = self.locate_passthrough(container)
        if self.takes_audio:  # The audio is needed, even if it must stay as it is.
            passthrough -= {self.given.get("waveform") or ("waveform",)}
        paths = locate_fields(container, self.given, self.fields, passthrough)
        for name in (paths.keys() & _KNOWN_BY_SHAPE) - self.given.keys():
            shape = getattr(get_entry(container, paths[name]), "shape", ())
            axes, axis, size = _KNOWN_BY_SHAPE[name]
            if len(shape) != axes - (not self.batched) or shape[axis] != size:
                del paths[name]
        if "features" in paths and "waveform" in paths:  # Only one of them can be the signal.
            if "waveform" not in self.given:
                del paths["waveform"]
            elif "features" not in self.given:
                del paths["features"]
        for name in [name for name in paths if name in _EXTRAS]:
            path = paths.pop(name)
            if not isinstance(streams := get_entry(container, path), Mapping):
                raise TypeError(
                    f"{name} must map names to tensors; for one tensor, write '{name}.NAME' in keys"
                )
            paths |= {f"{name}.{key}": (*path, key) for key in streams}
        if "class_index" in paths:
            paths[_CLASS_INDEX] = paths.pop("class_index")
        elif "class_index" in self.fields:
            raise ValueError(
                "num_classes= is for class indices: say where they are, as in "
                "keys={'class_index': 1}"
            )
        return paths

    def locate(self, container: Any) -> Paths:
        """Return the paths of the fields that are present, and raise if there is no signal."""
        paths = self.locate_streams(container)
        if "features" not in paths and "waveform" not in paths:
            signal = "waveform" if self.takes_audio else "features"
            raise ValueError(
                f"found no {signal} in the batch's {type(container).__name__}, which has "
                f"{list(list_entries(container))}: name the entry, as in keys={{{signal!r}: 0}}"
            )
        return paths

    def read(self, container: Any, paths: Paths) -> Batch:
        return self.make_batch(self.read_fields(container, paths))

    def read_fields(self, container: Any, paths: Paths) -> dict[str, Any]:
        return {name: self.as_field(name, get_entry(container, at)) for name, at in paths.items()}

    def as_field(self, name: str, value: Any) -> Any:
        """Convert an entry of the user's batch to the form that a Batch holds."""
        if name in _SETTINGS:
            return _read_channels(value) if name == "level_channels" else _single_value(name, value)
        if not isinstance(value, Tensor):
            value = _as_tensor(name, value)
        if not self.batched:
            value = value[None]
        if name == _CLASS_INDEX:
            check_axis_count("class_index", value, self.batched)
            return _one_hot(value, self.num_classes or 0)
        check_axis_count(name, value, self.batched)
        return value.mT if self.time_axes.is_time_major(name) else value

    def as_entry(self, name: str, value: Any, original: Any) -> Any:
        """Convert a field back to the form of the `original` entry."""
        if name in _SETTINGS:
            return value
        if name == _CLASS_INDEX:
            # A union of two classes sums to 2, and CutMix on uneven clips can also change the sum.
            value = value / value.sum(-1, keepdim=True).clamp(min=torch.finfo(value.dtype).tiny)
        elif self.time_axes.is_time_major(name):
            value = value.mT.contiguous()
        value = value if self.batched else value[0]
        if isinstance(original, np.ndarray | np.generic):
            return value.detach().numpy()
        if name != "lengths":
            return value
        return to_device(value, original.device) if isinstance(original, Tensor) else value.tolist()

    def make_batch(self, fields: dict[str, Any]) -> Batch:
        try:
            batch = Batch(**merge_fields(self.fixed, fields))
        except ValueError:
            self.time_axes.check(fields)  # It gives better advice if the cause is swapped axes.
            raise
        if self.weak_group is None:
            return batch
        if batch.strong is None or batch.groups is None:
            raise ValueError("weak_group needs strong labels and groups")
        is_weak = to_device(batch.groups == self.weak_group, batch.strong.device)[:, None]
        strong = batch.strong.clone()
        strong[..., 0].masked_fill_(is_weak, 0)
        weak = batch.strong[..., 0].masked_fill(~is_weak, 0)
        return batch.updated({"strong": strong, WEAK_IN_FRAME_0: weak})

    def write(self, container: Any, paths: Paths, old: Batch, new: Batch) -> Any:
        """Return a copy of `container` with the entries that differ between `old` and `new`."""
        changed = {name: value for name in paths if (value := new.get(name)) is not old.get(name)}
        if _CLASS_INDEX in paths:
            changed[_CLASS_INDEX] = new.get(_CLASS_INDEX)
        if self.weak_group is not None:
            strong, weak = new.get("strong"), new.get(WEAK_IN_FRAME_0)
            changed["strong"] = strong.maximum(pad(weak[..., None], (0, strong.shape[-1] - 1)))
        has_new_features = old.features is None and new.features is not None
        for name, value in changed.items():
            if name != "waveform" or not has_new_features:
                entry = self.as_entry(name, value, get_entry(container, paths[name]))
                container = replace_entry(container, paths[name], entry)
        if has_new_features:
            path = paths["waveform"]
            features = self.as_entry("features", new.features, get_entry(container, path))
            return _replace_waveform(container, path, features, new.scale)
        return container


def get_signal_path(paths: Mapping[str, EntryPath | None]) -> EntryPath | None:
    """Return a path that identifies the signal, both before and after a front end renames it."""
    path = paths.get("features")
    path = paths.get("waveform") if path is None else path
    return (*path[:-1], "features") if path and path[-1] == "waveform" else path


def find_mixable_clips(batch: Batch) -> np.ndarray | None:
    """Return a mask (B,) of the clips whose class index is not ignored, or None if that is all."""
    rows = batch.extra_weak.get("class_index")
    has_class = None if rows is None else rows.any(-1).cpu().numpy()
    return None if has_class is None or has_class.all() else has_class


def _one_hot(classes: Tensor, count: int) -> Tensor:
    """Return (B, count) probabilities, with a row of zeros for a clip that losses ignore."""
    if classes.is_floating_point() and classes.shape[1:] == (count,):
        return classes  # An earlier Augmenter has already converted them.
    if classes.is_floating_point() or classes.numel() != len(classes):
        raise ValueError(
            f"class_index must hold one whole number for each clip, got {classes.dtype} of "
            f"shape {tuple(classes.shape)}. For labels of shape (B, K), use 'weak' in keys"
        )
    indices = classes.flatten().tolist()
    if wrong := [index for index in indices if not 0 <= index < count and index != _IGNORE_INDEX]:
        raise ValueError(
            f"with num_classes={count}, class_index must be from 0 to {count - 1}, or "
            f"{_IGNORE_INDEX} for a clip that the loss ignores, got {wrong[0]}"
        )
    return (classes.reshape(-1, 1) == torch.arange(count, device=classes.device)).float()


def _replace_waveform(
    container: Any, path: EntryPath, features: Any, scale: Scale | str | None
) -> Any:
    """Put the features in the waveform's place. An entry called "waveform" is also renamed."""
    parent = get_entry(container, path[:-1])
    named = {"features": features, "scale": scale}
    if isinstance(parent, Batch):
        return replace_entry(container, path[:-1], parent.updated({"waveform": None, **named}))
    if isinstance(parent, dict) and path[-1:] == ("waveform",):
        parent = copy.copy(parent)
        del parent["waveform"]
        parent.update(named)
        return replace_entry(container, path[:-1], parent)
    return replace_entry(container, path, features)


def _as_tensor(name: str, value: Any) -> Tensor:
    if isinstance(value, np.ndarray | np.generic) or name in ("lengths", "groups", _CLASS_INDEX):
        return torch.from_numpy(np.array(value))  # a copy, because the array may be read-only
    raise TypeError(f"{name} must be a tensor or a numpy array, got {type(value).__name__}")


def _read_channels(channels: Any) -> list[int]:
    """Return the channels, which the DataLoader may have repeated for each clip."""
    channels = channels.T if getattr(channels, "ndim", 0) == 2 else channels
    return [_single_value("level_channels", channel) for channel in channels]


def _single_value(name: str, value: Any) -> Any:
    """Return the value of a setting that the DataLoader may have repeated for each clip."""
    value = value.tolist() if isinstance(value, Tensor | np.ndarray) else value
    if not isinstance(value, list | tuple):
        return value
    if len(set(value)) != 1:
        raise ValueError(f"{name} must be the same for all clips, got {value}")
    return value[0]
