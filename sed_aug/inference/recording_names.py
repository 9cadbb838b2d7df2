"""Finding the recordings to predict, and recognising those that a folder already holds."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from sed_aug.audio.folders import find_audio_files
from sed_aug.data.manifest import PredictedRecording, checksum

_HEAD_BYTES = 4096


def find_recordings(paths: Sequence[Path]) -> tuple[dict[str, Path], list[str]]:
    """Return the recordings by name, and a message for each of `paths` that has none.

    A recording's name is its path within the folder that holds all `paths`.
    """
    found: dict[str, Path] = {}
    folders, problems = [], []
    for path in paths:
        if not path.exists():  # it may be a mistyped run, which would change every result
            raise FileNotFoundError(f"there is no file or folder {path}")
        if files := find_audio_files(path) if path.is_dir() else [path]:
            folders.append(os.path.abspath(path if path.is_dir() else path.parent))
            found |= {os.path.abspath(file): file for file in files}
        else:
            problems.append(f"{path} holds no audio file")
    root = os.path.commonpath(folders) if folders else ""
    return {Path(name).relative_to(root).as_posix(): found[name] for name in found}, problems


def make_stamp(path: Path) -> str:
    """Return a value that changes with the file, without reading all of it.

    Two recorders' cards can agree in every name, size and time, so the first bytes count too.
    """
    with path.open("rb") as file:
        status, head = os.fstat(file.fileno()), file.read(_HEAD_BYTES)
    times = status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return hashlib.sha256(repr(times).encode() + head).hexdigest()[:16]


def has_same_audio(path: Path, known: PredictedRecording) -> bool:
    return path.is_file() and (make_stamp(path) == known.stamp or checksum(path) == known.sha256)


def continue_names(
    found: Mapping[str, Path], known: Mapping[str, PredictedRecording]
) -> dict[str, str]:
    """Map each name of `find_recordings` to its name in a folder that already holds `known`.

    Those keep their names. A new recording is named within the nearest folder that earlier names
    start from, or else within the folder that holds both them and this call's inputs.
    """
    paths = {key: os.path.abspath(path) for key, path in found.items()}
    places = {name: each.path for name, each in known.items()}
    places |= _find_moved(paths, known)
    names = {path: name for name, path in places.items()}
    roots = {_find_root(path, name) for name, path in places.items()}
    shared = Path(os.path.commonpath([*roots, *map(_find_root, paths.values(), paths)]))
    for path in paths.values():
        if path not in names:
            root = next((each for each in Path(path).parents if each in roots), shared)
            names[path] = name = Path(path).relative_to(root).as_posix()
            if (other := places.setdefault(name, path)) != path:
                raise ValueError(
                    f"{path} would get the name {name}, which {other} has in these predictions: "
                    "choose another --output"
                )
    return {key: names[path] for key, path in paths.items()}


def _find_root(path: str, name: str) -> Path:
    return Path(path).parents[name.count("/")]


def _find_moved(
    paths: Mapping[str, str], known: Mapping[str, PredictedRecording]
) -> dict[str, str]:
    """Return the new places of known recordings whose whole folder was moved or copied."""
    present, earlier = {*paths.values()}, {each.path for each in known.values()}
    absent = {name: each for name, each in known.items() if each.path not in present}
    moved, new_roots = {}, dict[Path, Path]()
    for path in sorted(present - earlier) if absent else ():
        parts = Path(path).parts
        for name in filter(absent.get, ("/".join(parts[at:]) for at in range(1, len(parts)))):
            each = absent[name]
            root = _find_root(each.path, name)
            if has_same_audio(Path(path), each) if each.sha256 else not root.exists():
                moved[name], new_roots[root] = path, _find_root(path, name)
                break
    # One equal file shows where a folder went. Its other files may have changed since.
    for name, each in absent.items() if moved else ():
        root = _find_root(each.path, name)
        if root in new_roots and not root.exists():
            moved.setdefault(name, str(new_roots[root] / name))
    return moved
