"""The rows of one label file or folder, with the folder that holds their audio."""

from collections.abc import Mapping
from contextlib import suppress
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from sed_aug.data.annotations.naming import Recordings
from sed_aug.data.annotations.reading import UNREADABLE, LabelReader
from sed_aug.data.annotations.rows import Row
from sed_aug.features.folders import audio_files

Entry = str | Path | Mapping[str, Any]
NO_LABELS = ("error", "unlabelled", "empty", "skip")
_OWN_OPTIONS = {"format", "columns", "label"}


class Listing(NamedTuple):
    rows: list[Row]
    audio: Path
    source: str | None = None


def listing(
    entry: Entry, root: Path, usual_audio: Path | None, reader: LabelReader, no_labels: str
) -> Listing:
    """Reads an entry whose paths are relative to `root`.

    Args:
        usual_audio: the split's folder, for an entry that neither names nor holds its audio.
        no_labels: one of `NO_LABELS`, for the recordings that a folder of labels leaves out.
    """
    labels, audio = _paths(entry, root)
    source = _source(entry)
    if isinstance(entry, Mapping):
        reader = copy(reader)
        reader.options = replace(reader.options, **{k: entry[k] for k in _OWN_OPTIONS & {*entry}})
    if audio is None and labels is not None and labels.is_dir() and audio_files(labels):
        labels, audio = labels if reader.label_files(labels) else None, labels
    owned = audio is not None  # the split's folder may hold the recordings of other splits too
    if (audio := audio or usual_audio) is None:
        raise ValueError(f"audio names no folder for {labels}")
    if labels is None:
        if not (names := _recordings_in(audio)):
            reader.findings.error("missing audio", f"{audio} holds no audio file")
        return Listing([_bare(audio, name, "unlabelled") for name in names], audio, source)
    faults = reader.findings.error_count
    try:
        rows = reader.read(labels, audio, notes_beside=owned and no_labels == "error")
    except (OSError, ValueError) as error:
        reader.findings.error(UNREADABLE, error)
        return Listing([], audio)
    if not rows and reader.findings.error_count == faults:
        reader.findings.error(UNREADABLE, f"{labels} has no rows")
    if owned and labels.is_dir():
        rows += _left_out(rows, audio, reader, no_labels)
    return Listing(rows, audio, source)


def _paths(entry: Entry, root: Path) -> tuple[Path | None, Path | None]:
    given = entry if isinstance(entry, Mapping) else {"labels": entry}
    values = given.get("labels"), given.get("audio")
    named = all(isinstance(value, str | Path | int | None) for value in values)
    if (
        not named
        or set(given) - {"name", "labels", "audio", *_OWN_OPTIONS}
        or values == (None, None)
    ):
        raise ValueError(
            f"an entry is a path or {{labels: PATH, audio: FOLDER, name: NAME}}, perhaps "
            f"with format, columns or label, got {entry!r}"
        )
    labels, audio = (None if value is None else root / str(value) for value in values)
    return labels, audio


def _source(entry: Entry) -> str | None:
    name = entry.get("name") if isinstance(entry, Mapping) else None
    if name is not None and not (isinstance(name, str) and name):
        raise ValueError(f"the name of an entry must be a word such as 'synthetic', got {name!r}")
    return name


def _recordings_in(folder: Path) -> list[str]:
    return [path.relative_to(folder).as_posix() for path in audio_files(folder)]


def _bare(audio: Path, name: str, supervision: str) -> Row:
    return Row(audio, 0, name, supervision=supervision)


def _left_out(rows: list[Row], audio: Path, reader: LabelReader, no_labels: str) -> list[Row]:
    recordings, listed = Recordings(audio), set()
    for name in {row.filename for row in rows}:
        with suppress(ValueError):  # an unclear name is reported when the clips are made
            listed.add(recordings.named(name))
    names = [
        name
        for name in _recordings_in(audio)
        if name not in listed and audio / name not in reader.with_unreadable_labels
    ]
    if no_labels in ("unlabelled", "empty"):
        return [_bare(audio, name, no_labels.replace("empty", "strong")) for name in names]
    for name in names:
        message = f"{audio / name} has no label file"
        if no_labels == "skip":
            reader.findings.warn("recordings left out for lack of labels", message)
        else:
            advice = "add one, or set data.no_labels to empty (it has no event), unlabelled or skip"
            reader.findings.error("recordings without labels", f"{message}: {advice}")
    return []
