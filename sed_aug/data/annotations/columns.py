"""What people call the columns of a label table."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import product
from pathlib import Path

_SECONDS = ("_(s)", "_s", "_(sec)", "_sec", "_(seconds)", "_seconds", "")
_TIME_WORDS = [("onset", "offset"), *product(("start", "begin"), ("end", "stop"))]


def _time_names(*words: str) -> tuple[str, ...]:
    """Those with a unit come before "start_time", which may be the time of day."""
    spelt = product(_SECONDS, ("_time", "time", ""), words)
    return words[0], *(word + time + unit for unit, time, word in spelt)


# Each column's names, the preferred one first.
NAMES = {
    "filename": ("filename", "segment_id", "audio_filename", "audiofilename", "file", "fname"),
    "onset": _time_names("onset", "start", "begin"),
    "offset": _time_names("offset", "end", "stop"),
    "event_label": ("event_label", "event_labels", "label", "labels", "class", "species"),
    "confidence": ("confidence",),
}
REMARKS = {"", "note", "notes", "remark", "remarks", "comment", "comments"}
RECORDING = re.compile(r"((audio|sound)[_.]?)?(files?|recording|clip)(_?(id|name|path))?")
FOLDERS = {"folder", "subfolder", "dir", "directory", "site", "recorder"}
NO_LABELS = {
    *("observer", "annotator", "analyst", "reviewer", "labeler", "labeller"),
    *("quality", "date", "location", *FOLDERS),
}


def column_name(cell: str) -> str:
    name = re.sub(r"[\s-]+", "_", unicodedata.normalize("NFKC", cell).lower().strip("\ufeff "))
    return re.sub(r"_*\(", "_(", name).replace("file_name", "filename")


def position(path: Path, line: int, header: list[str], names: Sequence[str]) -> int | None:
    """Of the first of `names` that the header has."""
    for name in names:
        if header.count(name) > 1:
            raise ValueError(f"{path}, line {line}: two columns are named {name}")
        if name in header:
            return header.index(name)
    return None


def matching_times(header: list[str], onset: int, offset: int) -> tuple[int, int]:
    """In place of `start` and an `offset` that means something else, `start` and `end`."""
    names = header[onset], header[offset]
    if names[0].startswith("onset") != names[1].startswith("offset"):
        for (first, second), name in product(_TIME_WORDS, names):
            ending = name.removeprefix(first).removeprefix(second)
            if ending != name and {first + ending, second + ending} <= {*header}:
                return header.index(first + ending), header.index(second + ending)
    return onset, offset


def has(names: set[str], column: str) -> bool:
    return not names.isdisjoint(NAMES[column])


def has_only(names: set[str], *columns: str) -> bool:
    """A further column might hold times, which must not be dropped in silence."""
    return len(names) == len(columns) and all(has(names, column) for column in columns)
