"""Reading and replacing entries of the containers that people use as batches."""

import copy
import dataclasses
from collections import UserDict
from collections.abc import Hashable, Mapping
from typing import Any

from torch import Tensor

Path = tuple[Hashable, ...]  # positions, keys or attribute names, outermost first


def entries(container: Any) -> dict[Any, Any]:
    """Everything in `container`, by key, attribute name or position."""
    if isinstance(container, Mapping):
        return dict(container)
    if isinstance(container, list | tuple):
        return dict(
            zip(getattr(container, "_fields", range(len(container))), container, strict=True)
        )
    if dataclasses.is_dataclass(container):
        return {f.name: getattr(container, f.name) for f in dataclasses.fields(container)}
    return {} if isinstance(container, Tensor) else dict(getattr(container, "__dict__", {}))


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


def read(container: Any, path: Path) -> Any:
    return read(entries(container)[path[0]], path[1:]) if path else container


def replaced(container: Any, path: Path, value: Any) -> Any:
    """A shallow copy of `container`, of the same type, with `value` at `path`."""
    if not path:
        return value
    found, key = entries(container), path[0]
    found[key] = replaced(found[key], path[1:], value)
    if isinstance(container, list | tuple):
        return getattr(type(container), "_make", type(container))(found.values())
    changed: Any = copy.copy(container)
    if isinstance(container, Mapping):
        if not isinstance(container, dict | UserDict):  # whose copy may share its entries
            return type(changed)(found)
        changed[key] = found[key]
    else:
        setattr(changed, str(key), found[key])
    return changed
