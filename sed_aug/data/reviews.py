"""The verdicts of a person who has listened to detections, from sorted clips or marked tables."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from sed_aug.data.review_folder import RECORD, WRONG, SortedClips
from sed_aug.data.review_tables import DetectionTables, TableRow

_ROUNDING = 0.01  # seconds, by which saving a table can change its times


class Verdict(NamedTuple):
    """Whether a class can be heard in a span of a recording.

    Args:
        recording: The absolute path of the audio file.
        onset: The start of the span, in seconds.
        offset: The end of the span, in seconds.
        label: The name of the class.
        is_present: True if the listener confirmed the class, and False if they rejected it.
        confidence: The detector's confidence, or None if the listener added or relabelled it.
        low_freq: The bottom of the box in hertz, or NaN unless the listener drew it.
        high_freq: The top of the box in hertz, or NaN unless the listener drew it.
        is_drawn: Whether the listener set the box, so that its times are not the detector's.

    Examples:
        >>> from pathlib import Path
        >>> from sed_aug.data import Verdict
        >>> Verdict(Path("/audio/dawn.wav"), 1.5, 2.0, "wren", False, 0.6).is_present
        False
    """

    recording: Path
    onset: float
    offset: float
    label: str
    is_present: bool
    confidence: float | None = None
    low_freq: float = math.nan
    high_freq: float = math.nan
    is_drawn: bool = False


class Review(NamedTuple):
    verdicts: list[Verdict]
    confidences: dict[str, list[float]]  # of all detections of each class, reviewed or not
    deleted_from: list[Path]  # the recordings whose tables have lost rows


def read_verdicts(path: str | Path) -> list[Verdict]:
    r"""Read what a listener has confirmed and rejected. Everything else is unknown.

    Args:
        path: A folder that `sed-aug review` wrote, a folder of predictions with marked tables, or
            one such table.

    Raises:
        ValueError: If there is no verdict, or if one is ambiguous.
        FileNotFoundError: If a recording has moved.

    Examples:
        >>> from pathlib import Path
        >>> from sed_aug.data import read_verdicts
        >>> Path("dawn.wav").touch()
        >>> _ = Path("dawn.csv").write_text("start,end,label,valid\n1,2,wren,no\n5,6,wren,\n")
        >>> [(each.onset, each.is_present) for each in read_verdicts("dawn.csv")]
        [(1.0, False)]
    """
    verdicts = read_review(path := Path(path)).verdicts
    for recording in sorted({verdict.recording for verdict in verdicts}):
        if not recording.is_file():
            advice = "copy each marked table next to its recording, and name that folder"
            if (path / RECORD).is_file():
                advice = f"run `{SortedClips(path).command} --recordings FOLDER`"
            raise FileNotFoundError(
                f"{path} reviews {recording}, which is missing. If it has moved, {advice}"
            )
    return verdicts


def is_review(path: str | Path) -> bool:
    """Say whether `path` must be read with `read_verdicts`, and not as labels.

    Apart from the predictions, a table with a verdict in every row stays a table of labels.
    """
    if ((path := Path(path)) / RECORD).is_file():
        return True
    if not path.exists():
        return False
    tables = DetectionTables(path)
    if tables.manifest:
        return bool(_read_tables(tables).verdicts)
    try:
        rows = tables.read_rows() if path.is_file() and tables.has_confidences() else []
    except ValueError:  # as labels, it may be readable with the user's options
        return False
    return len({row.is_correct is None for row in rows}) > 1


def read_review(path: Path) -> Review:
    """Read the verdicts, with the confidences of the detections that they are a sample of."""
    if (path / RECORD).is_file():
        return _read_clips(SortedClips(path))
    if path.is_dir() and (path.absolute().parent / RECORD).is_file():
        raise ValueError(f"{path} is a part of a review: name {path.absolute().parent}")
    review = _read_tables(DetectionTables(path))
    if not review.verdicts:
        raise ValueError(
            f"{path} has no verdicts. To review detections, cut clips with `sed-aug review "
            "PREDICTIONS -o FOLDER`, or add a column Valid to the tables, with yes or no in the "
            "rows that you have heard"
        )
    return review


def read_rounds(paths: Sequence[Path]) -> Review:
    """Join reviews of the same detections. For one that was heard twice, the last counts."""
    reviews = [*map(read_review, paths)]
    for path, review in zip(paths, reviews, strict=True):
        if review.confidences != reviews[0].confidences:
            raise ValueError(f"{paths[0]} and {path} review different predictions: name only one")
    verdicts = {(*v[:4], v.confidence): v for review in reviews for v in review.verdicts}
    deleted_from = [recording for review in reviews for recording in review.deleted_from]
    return Review([*verdicts.values()], reviews[0].confidences, deleted_from)


def _read_clips(clips: SortedClips) -> Review:
    verdicts = []
    for clip, (is_correct, other_label) in clips.read_answers().items():
        span = clips.record.recordings / clip.recording, clip.onset, clip.offset
        if is_correct is not None:
            verdicts.append(Verdict(*span, clip.label, is_correct, clip.confidence))
        if other_label:
            verdicts.append(Verdict(*span, other_label, True))
    if not verdicts:
        raise ValueError(
            f"{clips.folder} has no verdicts yet. Delete the wrong clips or move them to the "
            f"folder {WRONG}, and then run `{clips.command} --done`. If all clips of a class are "
            "correct, name that class after --done"
        )
    return Review(verdicts, clips.record.confidences, [])


def _read_tables(tables: DetectionTables) -> Review:
    rows, original = tables.read_rows(), tables.read_original_detections()
    by_score = defaultdict(list)
    for row in original or ():
        by_score[row.recording, row.confidence].append(row)
    bands = _find_drawn_bands(rows)
    verdicts: dict[tuple[object, ...], tuple[Verdict, str]] = {}
    for row in rows:
        for verdict in _judge(row, by_score.get((row.recording, row.confidence), []), bands):
            first, location = verdicts.setdefault(verdict[:4], (verdict, row.location))
            if first.is_present != verdict.is_present:
                raise ValueError(f"{location} and {row.location} give opposite verdicts")
    confidences = defaultdict(list)
    for row in tables.read_detections():
        confidences[row.label].append(row.confidence or 0.0)
    edited = {row.table for row in rows if row.is_correct is not None}
    kept = Counter(row.recording for row in rows if row.table in edited and row.confidence)
    found = Counter(row.recording for row in original or ())
    deleted_from = [recording for recording in kept if kept[recording] < found[recording]]
    ranked = {label: sorted(values) for label, values in confidences.items()}
    return Review([verdict for verdict, _ in verdicts.values()], ranked, deleted_from)


def _judge(
    row: TableRow, same_score: Sequence[TableRow], drawn: set[tuple[float, float]]
) -> Iterator[Verdict]:
    """`same_score` has the model's own detections in that recording with the row's confidence."""
    is_drawn = row.is_added or _round_band(row) in drawn
    span, band = row[:3], row.band if is_drawn else (math.nan, math.nan)
    same = [each for each in same_score if each.onset < row.offset and row.onset < each.offset]
    is_moved = all(math.dist(each[1:3], span[1:]) > _ROUNDING for each in same)
    is_drawn = is_drawn or bool(same and is_moved)
    if same and row.label not in (each.label for each in same):  # the user has changed the label
        yield Verdict(*same[0][:4], False, row.confidence)
        yield Verdict(*span, row.label, True, None, *band, is_drawn)
    elif row.is_correct is not None:
        yield Verdict(*span, row.label, row.is_correct, row.confidence, *band, is_drawn)


def _find_drawn_bands(rows: Sequence[TableRow]) -> set[tuple[float, float]]:
    """`predict` gives a class's boxes one band. A box that differs from them has been redrawn."""
    boxes = [row for row in rows if not row.is_added and math.isfinite(sum(row.band))]
    counts = Counter(map(_round_band, boxes))
    usual = {row.label for row in boxes if counts[_round_band(row)] > 1}
    return {_round_band(r) for r in boxes if r.label in usual and counts[_round_band(r)] == 1}


def _round_band(row: TableRow) -> tuple[float, float]:
    return round(row.band[0], 1), round(row.band[1], 1)
