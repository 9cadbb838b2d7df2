"""Where the fields of a Batch are in a user's own batch."""

import dataclasses
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from torch import Tensor

from sed_aug.batch import Batch, Kind, with_named_values
from sed_aug.callbacks.containers import Path, entries, read, replaced, resolve
from sed_aug.scale import Scale

Keys = Mapping[str, Hashable | Sequence[Hashable] | None]

_FIELDS = tuple(field.name for field in dataclasses.fields(Batch))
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
    """Turns a user's batch into a Batch."""

    def __init__(self, keys: Keys | None, scale: Scale | str | None) -> None:
        named = [name for name in keys or () if str(name).partition(".")[0] in _EXTRAS]
        self.given = parse_keys(keys, [*_FIELDS, *named])
        self.scale = None if scale is None else Scale.of(scale)
        if self.scale is not None:
            if self.given.get("scale") is not None:
                raise ValueError("give the scale either as scale= or in keys, not both")
            self.given["scale"] = None

    def locate(self, container: Any) -> dict[str, Path]:
        if isinstance(container, Tensor) and not any(self.given.values()):
            return {"features": ()}
        paths = locate(container, self.given, _FIELDS)
        if "features" in paths and "waveform" in paths:
            # A batch may carry its audio beside the features; only one of them is the signal.
            if "waveform" not in self.given:
                del paths["waveform"]
            elif "features" not in self.given:
                del paths["features"]
        if "features" not in paths and "waveform" not in paths:
            raise ValueError(
                f"found no features in the batch's {type(container).__name__}, which has "
                f"{list(entries(container))}: say where they are, as in keys={{'features': 0}}"
            )
        return paths

    def read(self, container: Any, paths: dict[str, Path]) -> Batch:
        values = {name: read(container, path) for name, path in paths.items()}
        for name in {"scale", "sample_rate"} & values.keys():
            values[name] = _uncollated(name, values[name])
        return Batch(**with_named_values({"scale": self.scale}, values))

    def possible_labels(self, container: Any, paths: dict[str, Path], batch: Batch) -> list[Any]:
        """Entries that look like labels, if `keys` and the batch's own names reveal none."""
        kinds = Kind.FRAME_LABELS, Kind.CLIP_LABELS
        if batch.streams(*kinds) or any(name in self.given for k in kinds for name in k.value):
            return []
        parent = paths[batch.signal_name][:-1]
        return [
            key
            for key, value in entries(read(container, parent)).items()
            if (*parent, key) not in paths.values() and key != "waveform"
            if isinstance(value, Tensor) and value.ndim > 1 and len(value) == batch.clips
        ]


def write(container: Any, paths: dict[str, Path], old: Batch, new: Batch) -> Any:
    """`container` with those entries replaced that differ between `old` and `new`."""
    before, after = ({**vars(batch), **batch.streams(*Kind)} for batch in (old, new))
    for name, path in paths.items():
        if after[name] is not before[name]:
            container = replaced(container, path, after[name])
    return container


def _uncollated(name: str, value: Any) -> Any:
    """The one value of a setting that the DataLoader has repeated for each clip."""
    value = value.tolist() if isinstance(value, Tensor) else value
    if not isinstance(value, list | tuple):
        return value
    if len(set(value)) != 1:
        raise ValueError(f"{name} must be the same for all clips, got {value}")
    return value[0]
