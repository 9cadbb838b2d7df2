"""The foreground events of Scaper's JAMS files."""

import json
from pathlib import Path
from typing import Any

from sed_aug import arguments
from sed_aug.data.annotations.rows import WRONG_ROWS, Row, place
from sed_aug.data.annotations.text import opened
from sed_aug.data.findings import Findings

MAX_JAMS_BYTES = 32 << 20
_NAMESPACES = ("scaper", "sound_event")  # the second is Scaper's before version 1


def jams_rows(path: Path, recording: str, findings: Findings) -> list[Row]:
    rows = []
    for number, observation in enumerate(_observations(path), start=1):
        try:
            if event := _event(observation):
                rows.append(Row(path, number, recording, *event))
        except (TypeError, ValueError) as error:
            findings.error(WRONG_ROWS, f"{place(path, number)}: {error}")
    return rows


def _observations(path: Path) -> list[Any]:
    with opened(path, MAX_JAMS_BYTES) as file:
        text = file.read()
    try:
        document = json.loads(text)
    except json.JSONDecodeError as error:
        raise ValueError(f"{path}, line {error.lineno}: this is not JSON: {error.msg}") from None
    except RecursionError:
        raise ValueError(f"{path} is nested too deeply to be a JAMS file") from None
    annotations = document.get("annotations") if isinstance(document, dict) else None
    found = [
        each.get("data")
        for each in (annotations if isinstance(annotations, list) else [])
        if isinstance(each, dict) and each.get("namespace") in _NAMESPACES
    ]
    if len(found) != 1:
        raise ValueError(f"{path} must hold one annotation of Scaper's, and holds {len(found)}")
    if not isinstance(found[0], list):
        raise ValueError(f"{path}: the annotation's data is not a list of events")
    return found[0]


def _event(observation: Any) -> tuple[float, float, str] | None:
    match observation:
        case {"value": {"role": "background"}}:
            return None
        case {"time": time, "duration": duration, "value": {"label": str() | int() as label}}:
            onset = arguments.number("the time", time, low=0)
            offset = onset + arguments.number("the duration", duration, low=0)
            if name := " ".join(str(label).split()):
                return onset, offset, name
    raise ValueError("an event needs a time, a duration and a value with a label")
