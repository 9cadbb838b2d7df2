"""Finding, reading and replacing entries of the containers that people use as batches."""

import copy
import dataclasses
from collections import UserDict, deque
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor

Path = tuple[Hashable, ...]  # positions, keys or attribute names, outermost first

# Any hashable key works, but LightningCLI can save a config only if the types are plain. With
# int first, it would read the key "0" as a position.
Key = str | int | Sequence[str | int]
Keys = Mapping[str, Key | None]

_PLAIN = (dict, list, tuple)


def as_path(key: Any) -> Path:
    return tuple(key) if isinstance(key, Sequence) and not isinstance(key, str) else (key,)


def as_key(path: Path) -> Any:
    """The shortest way for a user to write `path`."""
    return path[0] if len(path) == 1 else path


def parse_keys(keys: Keys | None, fields: Sequence[str]) -> dict[str, Path | None]:
    """Each entry of `keys` as a path, or None for a field that is to be ignored."""
    if not isinstance(keys, Mapping | None):
        raise TypeError(f"keys must map fields to positions or names, got {keys!r}")
    for name in keys or ():
        if name not in fields:
            raise ValueError(f"keys names the field {name!r}; the fields are {', '.join(fields)}")
    return {name: None if key is None else as_path(key) for name, key in (keys or {}).items()}


def entries(container: Any) -> dict[Any, Any]:
    """Everything in `container`, by key, attribute name or position."""
    if isinstance(container, dict):
        return dict(container)
    if isinstance(container, list | tuple | deque):
        return dict(
            zip(getattr(container, "_fields", range(len(container))), container, strict=True)
        )
    if isinstance(container, Mapping):
        return dict(container)
    if isinstance(container, Tensor) or callable(container):
        return {}
    if dataclasses.is_dataclass(container):
        return {f.name: getattr(container, f.name) for f in dataclasses.fields(container)}
    slots = (name for name in getattr(container, "__slots__", ()) if not name.startswith("_"))
    attributes = {name: getattr(container, name, None) for name in slots}
    return attributes | getattr(container, "__dict__", {})


def resolve(container: Any, path: Path, purpose: str) -> Path:
    """`path` spelt as `entries` does, so that two paths to one entry are equal."""
    if not path:
        return ()
    found, key = entries(container), path[0]
    if isinstance(container, list | tuple) and isinstance(key, int):
        key = list(found)[key] if -len(found) <= key < len(found) else key
    if key not in found:
        raise ValueError(
            f"{purpose} should be at {key!r}, but the batch's {type(container).__name__} "
            f"has {list(found) or 'no entries'}"
        )
    return key, *resolve(found[key], path[1:], purpose)


def locate(
    container: Any,
    given: Mapping[str, Path | None],
    fields: Collection[str],
    skipped: Collection[Path] = (),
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
        if path in skipped:
            raise ValueError(f"{as_key(path)!r} is both in passthrough and, as {name}, in keys")
        for other, taken in paths.items():
            if taken == path:
                raise ValueError(f"keys gives {path} to both {other} and {name}")
        paths[name] = path
    parents = {path[:depth]: None for path in paths.values() for depth in range(len(path))}
    in_use = {*paths.values(), *parents, *skipped}
    for parent in sorted(parents, key=len, reverse=True) or [()]:
        for name, value in entries(read(container, parent)).items():
            is_field = name in fields and name not in given and value is not None
            if is_field and (*parent, name) not in in_use:
                paths.setdefault(name, (*parent, name))
    return paths


def read(container: Any, path: Path) -> Any:
    for key in path:
        container = (container if type(container) in _PLAIN else entries(container))[key]
    return container


def replaced(container: Any, path: Path, value: Any) -> Any:
    """A shallow copy of `container`, of the same type, with `value` at `path`."""
    if not path:
        return value
    found, key = entries(container), path[0]
    found[key] = replaced(found[key], path[1:], value)
    if type(container) is dict:
        return found
    if isinstance(container, list | tuple | deque):
        return getattr(type(container), "_make", type(container))(found.values())
    changed: Any = copy.copy(container)
    if isinstance(container, Mapping):
        if not isinstance(container, dict | UserDict):  # whose copy may share its entries
            return type(changed)(found)
        changed[key] = found[key]
        if getattr(container, "__dict__", None) is container:  # entries are also its attributes
            changed.__dict__ = changed
    else:
        object.__setattr__(changed, str(key), found[key])  # also serves a frozen dataclass
    return changed


def arrays(
    container: Any, skipped: Collection[Path] = (), path: Path = (), around: tuple[int, ...] = ()
) -> Iterator[tuple[Path, Tensor | np.ndarray]]:
    """Every tensor and numeric array at any depth, and every list of numbers as an array."""
    if path in skipped or isinstance(container, str) or id(container) in around:
        return
    if isinstance(container, Tensor):
        yield path, container
    elif isinstance(container, np.ndarray):
        if container.dtype.kind in "biufc":
            yield path, container
    elif _holds_only(container, (int, float, np.number)):
        yield path, np.array(container)
    elif not _holds_only(container, str):
        for key, value in entries(container).items():
            yield from arrays(value, skipped, (*path, key), (*around, id(container)))


def _holds_only(container: Any, kind: Any) -> bool:
    if type(container) not in (list, tuple):
        return False
    return all(issubclass(each, kind) for each in set(map(type, container)))
