"""Frame scores on disk, as `sed_scores_eval` keeps them: a table for each clip."""

import csv
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from sed_aug.data.annotations.columns import column_name, has
from sed_aug.data.annotations.text import cells_of
from sed_aug.data.annotations.values import guarded, unguarded
from sed_aug.features.folders import visible
from sed_aug.metrics import ClipScores
from sed_aug.metrics.clip_scores import checked_clip

MAX_SCORES = 400_000_000
MAX_FRAMES = 20_000_000
TIME_DIGITS = 6

_TIMES = ["onset", "offset"]
_SUFFIX = ".tsv"
_SEPARATORS = "\t;,"
_SAMPLED_BYTES = 1 << 16


def score_file_names(recordings: Sequence[str]) -> dict[str, str]:
    """`a.tsv` for `a.wav`, or `a.wav.tsv` where two recordings would share that."""
    stems = {name: Path(name).with_suffix("").as_posix() for name in recordings}
    uses = Counter(each.casefold() for name in stems for each in {name, stems[name]})
    return {name: (name if uses[s.casefold()] > 1 else s) + _SUFFIX for name, s in stems.items()}


def written(
    pieces: Iterable[ClipScores], classes: Sequence[str], path: Path
) -> Iterator[ClipScores]:
    """Passes the pieces on, and writes each to `path` with all of a float32's digits."""
    formats = [f"%.{TIME_DIGITS}f"] * 2 + ["%.9g"] * len(classes)
    with path.open("w", encoding="utf-8", newline="") as file:
        header = [*_TIMES, *map(guarded, classes)]
        csv.writer(file, delimiter="\t", lineterminator="\n").writerow(header)
        for piece in pieces:
            rows = np.column_stack([piece.edges[:-1], piece.edges[1:], piece.scores.T])
            np.savetxt(file, rows, formats, delimiter="\t")
            yield piece


def score_files(path: Path) -> dict[str, Path]:
    """The tables of scores at or under `path`, by clip. None, if it holds events instead."""
    folder = path if path.is_dir() else path.parent
    paths = visible(path, f"**/*{_SUFFIX}") if path.is_dir() else [path]
    if not any(map(_holds_scores, paths)):
        return {}
    return {each.relative_to(folder).with_suffix("").as_posix(): each for each in paths}


def read_scores(paths: Mapping[str, Path]) -> tuple[dict[str, ClipScores], list[str]]:
    """Each clip's scores, and the classes of their rows."""
    _require_within_limits(paths.values())
    scores, classes, first = {}, list[str](), None
    for clip, path in paths.items():
        try:
            names, each = _read(path)
        except (csv.Error, ValueError) as error:
            cause = str(error).partition("; use `usecols`")[0]
            raise ValueError(f"cannot read {path} as frame scores: {cause}") from error
        if first is None:
            classes, first = names, path
        if odd := set(names) ^ set(classes):
            raise ValueError(f"{path} and {first} differ in their classes, such as {min(odd)!r}")
        if names != classes:
            each = each._replace(scores=each.scores[[names.index(name) for name in classes]])
        scores[clip] = each
    return scores, classes


def _read(path: Path) -> tuple[list[str], ClipScores]:
    with path.open(encoding="utf-8-sig") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        lines = _filled(file)
        separator, header = _header(next(lines, ""))
        classes = [unguarded(name) for name in header[2:]]
        if not classes or len(set(classes)) < len(classes):
            raise ValueError("the header must be onset, offset and each class once")
        if separator != ",":
            lines = (line.replace(",", ".") for line in lines)
        rows = np.loadtxt(lines, delimiter=separator, quotechar='"', ndmin=2)
    if rows.shape[1] != len(header):
        raise ValueError(f"it must have rows of {len(header)} numbers, as its header says")
    if len(gaps := np.flatnonzero(~(abs(rows[1:, 0] - rows[:-1, 1]) <= 10**-TIME_DIGITS))):
        raise ValueError(f"the frame in line {gaps[0] + 3} does not start where the last one ends")
    clip = ClipScores(rows[:, 2:].T, np.append(rows[:, 0], rows[-1, 1]))
    return classes, checked_clip("the table", clip, len(classes))


def _filled(lines: Iterable[str]) -> Iterator[str]:
    return (line for line in lines if line.strip(f"{_SEPARATORS} \n"))


def _header(line: str) -> tuple[str, list[str]]:
    """The separator and the names, or no names if they do not start with the times."""
    for separator in _SEPARATORS:
        if [*map(column_name, (names := cells_of(line, separator))[:2])] == _TIMES:
            return separator, names
    return _SEPARATORS[0], []


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_SAMPLED_BYTES)


def _first_lines(head: bytes) -> list[str]:
    return [*_filled(head.decode("utf-8-sig", "replace").splitlines()), "", ""][:2]


def _holds_scores(path: Path) -> bool:
    header, row = _first_lines(_head(path))
    separator, names = _header(header)
    try:
        float(cells_of(row, separator)[2].replace(",", "."))
    except (IndexError, ValueError):
        return False
    # Under the header that programs write, `Species` is a class. Under a typed one, it is labels.
    as_written = separator == "\t" and names[:2] == _TIMES
    return bool(names) and not has(
        {*(names if as_written else map(column_name, names))}, "event_label"
    )


def _require_within_limits(paths: Iterable[Path]) -> None:
    """Estimates from the start of each file, so that the refusal does not wait for the rest."""
    scores = frames = 0.0
    for path in paths:
        head = _head(path)
        scale = path.stat().st_size / max(len(head), 1)
        separator, _ = _header(_first_lines(head)[0])
        scores += scale * (head.count(separator.encode()) - head.count(b"\n"))
        frames += scale * head.count(b"\n")
        if scores > MAX_SCORES or frames > MAX_FRAMES:
            raise ValueError(
                f"these files hold more than {MAX_SCORES:,} scores or {MAX_FRAMES:,} frames, "
                "which is the limit: evaluate fewer clips, or their events"
            )
