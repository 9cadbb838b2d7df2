"""Where the fields of a Batch are in a user's own batch."""

import copy
import dataclasses
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from sed_aug import arguments
from sed_aug.batch import Batch, Kind, with_named_values
from sed_aug.callbacks.containers import Path, entries, read, replaced, resolve
from sed_aug.devices import to_device
from sed_aug.primitives import Primitive
from sed_aug.scale import Scale

# Any hashable key works, but LightningCLI can save a config only if the types are plain. With
# int first, it would read the key "0" as a position.
Keys = Mapping[str, str | int | Sequence[str | int] | None]

_FIELDS = tuple(field.name for field in dataclasses.fields(Batch))
_IN_FRAME_0 = "extra_weak.in frame 0"
_EXTRAS = tuple(name for name in _FIELDS if name.startswith("extra_"))


def parse_keys(keys: Keys | None, fields: Sequence[str]) -> dict[str, Path | None]:
    """Each entry of `keys` as a path, or None for a field that is to be ignored."""
    if not isinstance(keys, Mapping | None):
        raise TypeError(f"keys must map fields to positions or names, got {keys!r}")
    paths: dict[str, Path | None] = {}
    for name, key in (keys or {}).items():
        if name not in fields:
            raise ValueError(f"keys names the field {name!r}; the fields are {', '.join(fields)}")
        is_path = isinstance(key, Sequence) and not isinstance(key, str)
        paths[name] = None if key is None else tuple(key) if is_path else (key,)  # type: ignore[arg-type]
    return paths


def locate(
    container: Any, given: Mapping[str, Path | None], fields: Sequence[str]
) -> dict[str, Path]:
    """The paths that were `given`, and those of other `fields` that go by their own name.

    The latter are looked for beside the given entries, then in the containers around them.
    """
    paths: dict[str, Path] = {}
    for name, path in given.items():
        if path is None:
            continue
        path = resolve(container, path, name)
        if read(container, path) is None:
            raise ValueError(f"{name} should be at {path}, but the batch holds None there")
        for other, taken in paths.items():
            if taken == path:
                raise ValueError(f"keys gives {path} to both {other} and {name}")
        paths[name] = path
    parents = {path[:depth]: None for path in paths.values() for depth in range(len(path))}
    for parent in sorted(parents, key=len, reverse=True) or [()]:
        for name, value in entries(read(container, parent)).items():
            is_free = not any(path[: len(parent) + 1] == (*parent, name) for path in paths.values())
            if name in fields and name not in given and value is not None and is_free:
                paths.setdefault(name, (*parent, name))
    return paths


class Layout:
    """Turns a user's batch into a Batch, and puts the results back.

    With `audio`, the batch's signal is a waveform whatever it is called.
    """

    def __init__(
        self,
        keys: Keys | None,
        scale: Scale | str | None,
        groups: Sequence[int] | None,
        weak_group: int | None,
        sample_rate: int | None,
        audio: bool,
    ) -> None:
        named = [name for name in keys or () if str(name).partition(".")[0] in _EXTRAS]
        self.given = parse_keys(keys, [*_FIELDS, *named])
        if audio:
            if self.given.get("features") is not None:
                self.given.setdefault("waveform", self.given["features"])
            self.given["features"] = None
        self.audio = audio
        self.weak_group = (
            None if weak_group is None else arguments.integer("weak_group", weak_group)
        )
        fixed = {
            "scale": None if scale is None else Scale.of(scale),
            "groups": groups if groups is None or isinstance(groups, Tensor) else tuple(groups),
            "sample_rate": sample_rate,
        }
        self.fixed: dict[str, Any] = {name: v for name, v in fixed.items() if v is not None}
        sizes = self.fixed.get("groups")
        if weak_group is not None and isinstance(sizes, tuple):
            arguments.integer("weak_group", weak_group, 0, len(sizes) - 1)
        for name in self.fixed.keys() - {"sample_rate"}:  # a batch's own rate is checked instead
            if self.given.get(name) is not None:
                raise ValueError(f"give {name} either as {name}= or in keys, not both")
            self.given[name] = None

    def locate(self, container: Any) -> dict[str, Path]:
        wanted = "waveform" if self.audio else "features"
        if isinstance(container, Tensor) and not any(self.given.values()):
            return {wanted: ()}
        paths = locate(container, self.given, _FIELDS)
        if "features" in paths and "waveform" in paths:
            # A batch may carry its audio beside the features; only one of them is the signal.
            if "waveform" not in self.given:
                del paths["waveform"]
            elif "features" not in self.given:
                del paths["features"]
        if "features" not in paths and "waveform" not in paths:
            raise ValueError(
                f"found no {wanted} in the batch's {type(container).__name__}, which has "
                f"{list(entries(container))}: say where, as in keys={{{wanted!r}: 0}}"
            )
        return paths

    def locate_without_signal(self, container: Any) -> dict[str, Path]:
        paths = locate(container, self.given, _FIELDS)
        paths.pop("waveform", None)
        for name, path in [(name, paths.pop(name)) for name in _EXTRAS if name in paths]:
            paths |= {f"{name}.{key}": (*path, key) for key in entries(read(container, path))}
        return paths

    def read(self, container: Any, paths: dict[str, Path], **known: Any) -> Batch:
        values = {name: read(container, path) for name, path in paths.items()}
        for name in {"scale", "sample_rate"} & values.keys():
            values[name] = _uncollated(name, values[name])
        batch = Batch(**with_named_values(self.fixed, values | known))
        if self.weak_group is None:
            return batch
        if batch.strong is None or batch.groups is None:
            raise ValueError("weak_group needs strong labels and groups")
        # Taken out as clip labels, which no change of time moves, masks or drops.
        first = batch.strong[..., 0]
        in_frame_0 = torch.where(self._weak_rows(batch), first, first.new_zeros(()))
        strong = batch.strong.clone()
        strong[..., 0].masked_fill_(self._weak_rows(batch), 0)
        return batch.updated({"strong": strong, _IN_FRAME_0: in_frame_0})

    def changed_streams(self, old: Batch, new: Batch) -> dict[str, Any]:
        before, after = ({**vars(batch), **batch.streams(*Kind)} for batch in (old, new))
        changed = {name: value for name, value in after.items() if value is not before.get(name)}
        if self.weak_group is not None and changed.keys() & {"strong", _IN_FRAME_0}:
            strong, weak = after["strong"], after[_IN_FRAME_0]
            changed["strong"] = strong.maximum(pad(weak[..., None], (0, strong.shape[-1] - 1)))
        return changed

    def _weak_rows(self, batch: Batch) -> Tensor:
        rows = torch.from_numpy(batch.in_groups([self.weak_group or 0]))
        return to_device(rows[:, None], batch.signal.device)

    def write(self, container: Any, paths: dict[str, Path], old: Batch, new: Batch) -> Any:
        """`container` with those entries replaced that differ between `old` and `new`."""
        changed = self.changed_streams(old, new)
        for name in _EXTRAS:  # read as a whole dict, and so written as one
            if name in changed:
                changed[name] = {
                    k: v for k, v in changed[name].items() if f"{name}.{k}" != _IN_FRAME_0
                }
        for name, path in paths.items():
            if name in changed and (name != "waveform" or new.waveform is not None):
                container = replaced(container, path, changed[name])
        if old.features is None and new.features is not None:
            return _with_features(container, paths["waveform"], new)
        return container

    def with_front_end_alone(self, container: Any, front_end: Callable[[Batch], Batch]) -> Any:
        """For batches in evaluation, whose labels and groups need not be those of training."""
        fields = ("waveform", "lengths", "sample_rate")
        given: dict[str, Any] = {name: path for name, path in self.given.items() if name in fields}
        alone = Layout(given, None, None, None, self.fixed.get("sample_rate"), audio=True)
        paths = {name: path for name, path in alone.locate(container).items() if name in fields}
        batch = alone.read(container, paths)
        return alone.write(container, paths, batch, front_end(batch))

    def warn_of_lost_labels(
        self, container: Any, paths: dict[str, Path], batch: Batch, steps: Sequence[Primitive]
    ) -> None:
        """Where labels should move, none are known, and some other entry looks like them."""
        if self._knows(batch, Kind.FRAME_LABELS) or not any(step.moves_labels for step in steps):
            return
        parent = paths.get(batch.signal_name, ())[:-1]
        # Entries of two dimensions may be weak labels, unless those are known or one is the audio.
        may_be_weak = batch.signal_name in paths and not self._knows(batch, Kind.CLIP_LABELS)
        least_dimensions = 2 if may_be_weak else 3
        candidates = [
            key
            for key, value in entries(read(container, parent)).items()
            if (*parent, key) not in paths.values() and key != "waveform"
            if isinstance(value, Tensor) and value.ndim >= least_dimensions
            if len(value) == batch.clips
        ]
        if candidates:
            warnings.warn(
                "The augmentation moves the features, but knows of no labels to move with them. "
                f"If {candidates} holds some, pass keys={{'strong': {candidates[0]!r}}} or "
                "'weak'; otherwise keys={'strong': None}.",
                stacklevel=1,
            )

    def _knows(self, batch: Batch, kind: Kind) -> bool:
        return bool(batch.streams(kind)) or any(name in self.given for name in kind.value)


def _with_features(container: Any, path: Path, batch: Batch) -> Any:
    """Features take the waveform's place and, where that is called "waveform", their own name."""
    parent = read(container, path[:-1])
    named = {"features": batch.features, "scale": batch.scale}
    if isinstance(parent, Batch):
        return replaced(container, path[:-1], parent.updated({"waveform": None, **named}))
    if isinstance(parent, dict) and path[-1:] == ("waveform",):
        parent = copy.copy(parent)
        del parent["waveform"]
        parent.update(named)
        return replaced(container, path[:-1], parent)
    return replaced(container, path, batch.features)


def _uncollated(name: str, value: Any) -> Any:
    """The one value of a setting that the DataLoader has repeated for each clip."""
    value = value.tolist() if isinstance(value, Tensor) else value
    if not isinstance(value, list | tuple):
        return value
    if len(set(value)) != 1:
        raise ValueError(f"{name} must be the same for all clips, got {value}")
    return value[0]
