"""The manifest of a folder of predictions: the run and settings that made it, and its files."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from sed_aug.metrics.postprocessing import (
    ClassSettings,
    Postprocessing,
    describe_postprocessing,
    parse_postprocessing,
)
from sed_aug.storage import atomic_write, check_version

MANIFEST = "sed_aug_manifest.json"
MANIFEST_VERSION = 3

_BLOCK_BYTES = 1 << 20


class PredictedRecording(NamedTuple):
    path: str  # absolute, to distinguish files with the same name in different folders
    duration: float
    # Versions 1 and 2 have none of these.
    sha256: str | None = None
    stamp: str | None = None  # while it is the same, the file need not be read again
    embeddings_sha256: str | None = None
    rows: Mapping[str, int] = {}  # a digest of its rows in each table of all recordings


class ListedFile(NamedTuple):
    recording: str | None  # None for a table of all recordings
    sha256: str  # as `predict` wrote it, so a file with another one has been edited


class Manifest(NamedTuple):
    checkpoint: str
    checkpoint_sha256: str
    classes: list[str]
    threshold: float | None  # None if each class has its own
    collar: float
    median_seconds: float | None  # the same
    window_seconds: float
    channel: int | None
    recordings: dict[str, PredictedRecording]
    files: dict[str, ListedFile]  # the keys are paths relative to the folder
    averaged_with: dict[str, str]  # the checksums of further checkpoints, by path
    tuning: str | None  # the file that it came from
    postprocessing: Postprocessing  # empty in version 1, where all classes have the same


def write_manifest(manifest: Manifest, folder: Path) -> None:
    content = {
        "version": MANIFEST_VERSION,
        **manifest._asdict(),
        "recordings": {name: each._asdict() for name, each in manifest.recordings.items()},
        "files": {name: each._asdict() for name, each in manifest.files.items()},
        "postprocessing": describe_postprocessing(manifest.postprocessing),
    }
    with atomic_write(folder / MANIFEST) as unfinished, unfinished.open("w") as file:
        json.dump(content, file, indent=2)
        file.write("\n")


def read_manifest(folder: Path) -> Manifest | None:
    """Return None for a folder from another tool, or from a release without manifests."""
    if not (path := folder / MANIFEST).is_file():
        return None
    try:
        content = json.loads(path.read_bytes())
        check_version("it", content["version"], MANIFEST_VERSION)
        for key, kind in {"recordings": PredictedRecording, "files": ListedFile}.items():
            content[key] = {name: kind(**each) for name, each in content[key].items()}
        if any(Path(name).anchor or ".." in Path(name).parts for name in content["files"]):
            raise ValueError("it lists a file outside its folder")
        if content["version"] == 1:
            content |= {"averaged_with": {}, "tuning": None, "postprocessing": {}}
        else:
            stored = content["postprocessing"]
            content["postprocessing"] = parse_postprocessing(stored, content["classes"])
        return Manifest(*(content[key] for key in Manifest._fields))
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"cannot read {path} ({error}): predict into another folder") from error


def list_differences(earlier: Manifest, now: Manifest) -> list[str]:
    """Describe what would give other predictions. The place of a run does not matter."""

    def list_runs(each: Manifest) -> list[str]:
        return [each.checkpoint_sha256, *sorted(each.averaged_with.values())]

    if list_runs(earlier) != list_runs(now):
        runs = " and ".join([earlier.checkpoint, *earlier.averaged_with])
        is_replaced = runs == " and ".join([now.checkpoint, *now.averaged_with])
        return [f"the model {runs} has changed" if is_replaced else f"the model was {runs}"]
    keys = ["window_seconds", "channel"]
    keys += [] if earlier.postprocessing else ["threshold", "median_seconds"]
    values = {key: (getattr(earlier, key), getattr(now, key)) for key in keys}
    for at, key in enumerate(ClassSettings._fields):
        pairs = {k: (v[at], now.postprocessing[k][at]) for k, v in earlier.postprocessing.items()}
        if name := next((name for name, (old, new) in pairs.items() if old != new), None):
            values[f"{key} of {name}"] = pairs[name]
    return [f"{key} was {old} and is now {new}" for key, (old, new) in values.items() if old != new]


def checksum(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(_BLOCK_BYTES):
            digest.update(block)
    return digest.hexdigest()
