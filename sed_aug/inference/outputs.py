"""The files of a folder of predictions, and what one recording adds to each of them."""

import csv
import io
import math
import posixpath
from collections.abc import Iterable, Iterator, Mapping
from datetime import timedelta
from pathlib import Path

import numpy as np
import pandas as pd

from sed_aug.audio.files import audio_info
from sed_aug.data.annotations.cells import escape_formula
from sed_aug.data.annotations.naming import WRITE_FORMATS
from sed_aug.data.annotations.tables import COLUMNS
from sed_aug.data.annotations.writing import format_events
from sed_aug.data.score_files import TIME_DIGITS, write_scores
from sed_aug.inference.clock_times import find_start_time
from sed_aug.inference.predictor import Predictor
from sed_aug.inference.shared_tables import Rows
from sed_aug.inference.streaming import Detection, detect_events_in_pieces
from sed_aug.metrics import ClipScores

EVENTS, DURATIONS, SCORES = "events.tsv", "durations.tsv", "scores"
CLIP_SCORES = "clip_scores.tsv"
TABLES = (DURATIONS, CLIP_SCORES, EVENTS)  # these have rows for all recordings
# The forms in which a folder can hold predictions. `evaluate` reads the first that is there.
PARTS = (SCORES, EVENTS, *(name for name in WRITE_FORMATS if name != "desed"))

_CONFIDENCE_STEPS = 10**6


def list_columns(table: str, classes: Iterable[str], recordings: Iterable[str]) -> list[str]:
    if table != EVENTS:
        return ["filename", *(["duration"] if table == DURATIONS else map(escape_formula, classes))]
    has_clock = any(map(find_start_time, recordings))
    return [*COLUMNS, "confidence", *["folder", "clock_time"] * has_clock]


def write_files(
    name: str,
    audio: Path,
    pieces: Iterable[ClipScores],
    model: Predictor,
    paths: Mapping[str, Path],
) -> tuple[list[Detection], float]:
    """Write one recording's file for each part in `paths`. Return its events and its duration."""
    duration = 0.0

    def track_duration(pieces: Iterable[ClipScores]) -> Iterator[ClipScores]:
        nonlocal duration
        for piece in pieces:
            duration = round(float(piece.edges[-1]), TIME_DIGITS)
            yield piece

    if SCORES in paths:
        pieces = write_scores(pieces, model.classes, paths[SCORES])
    events = detect_events_in_pieces(track_duration(pieces), model.postprocessing)
    for format in paths.keys() - {SCORES}:
        table = _tabulate(name, events)
        if format == "raven":  # It refuses a box above the recording's highest frequency.
            bands = np.round([model.bands.get(label, (0, 0)) for label in table.event_label], 1)
            table[["low_freq", "high_freq"]] = np.minimum(bands, audio_info(audio).sample_rate / 2)
        paths[format].write_bytes(format_events(table, format).encode())
    return events, duration


def make_rows(
    name: str,
    audio: Path,
    events: list[Detection],
    duration: float,
    clip_scores: Mapping[str, float],
) -> dict[str, Rows]:
    """Return one recording's rows for each of `TABLES`."""
    text = io.StringIO(format_events(_tabulate(name, events)))
    _, *rows = csv.reader(text, delimiter="\t")
    if start := find_start_time(name):
        folder = escape_formula(posixpath.dirname(name) or audio.parent.name)
        # A spreadsheet leaves this form as it is. Without a time, an empty row is not counted.
        times = [start + timedelta(seconds=event.onset) for event in events]
        cells = [time.isoformat(timespec="milliseconds") for time in times] or [""]
        rows = [[*row, folder, cell] for row, cell in zip(rows, cells, strict=True)]
    all_rows = {
        DURATIONS: [[escape_formula(name), str(duration)]],
        CLIP_SCORES: [[escape_formula(name), *(f"{each:.9g}" for each in clip_scores.values())]],
        EVENTS: rows,
    }
    return {key: [list_columns(key, clip_scores, [name]), *all_rows[key]] for key in TABLES}


def _tabulate(name: str, events: Iterable[Detection]) -> pd.DataFrame:
    # Rounded up, a confidence is above exactly the same thresholds as before.
    rows = [
        (
            name,
            round(onset, TIME_DIGITS),
            round(offset, TIME_DIGITS),
            label,
            math.ceil(confidence * _CONFIDENCE_STEPS) / _CONFIDENCE_STEPS,
        )
        for onset, offset, label, confidence in events
    ]
    empty = name, math.nan, math.nan, "", math.nan
    return pd.DataFrame(rows or [empty], columns=[*COLUMNS, "confidence"])
