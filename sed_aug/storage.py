"""What all stored formats share: files that appear whole, and versions."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A hidden path beside `path` to write to, which takes its place if nothing goes wrong."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def check_version(what: str, version: int, newest: int) -> None:
    if version > newest:
        raise ValueError(
            f"{what} has version {version}, but this sed_aug reads up to {newest}: upgrade it"
        )
