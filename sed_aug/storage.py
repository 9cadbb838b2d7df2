"""What all stored formats share: files that appear whole, one writer, and versions."""

import uuid
from collections.abc import Iterable, Iterator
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


def refuse_to_replace(paths: Iterable[Path], option: str) -> None:
    """Raises if any of `paths` exists. `option` is what allows that, such as "--overwrite"."""
    if existing := [path for path in paths if path.exists()]:
        others = f" and {len(existing) - 1} more files" if len(existing) > 1 else ""
        raise FileExistsError(
            f"{existing[0]}{others} would be replaced: choose another place, or pass {option}"
        )


@contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
    """Raises if another process is writing to `folder`. A process that dies frees it."""
    from filelock import FileLock, Timeout

    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise ValueError(
            f"another command is writing to {folder}: wait for it, or choose another folder"
        ) from None
    with lock:
        yield


def check_version(what: str, version: int, newest: int) -> None:
    if version > newest:
        raise ValueError(
            f"{what} has version {version}, but this sed_aug reads up to {newest}: upgrade it"
        )
