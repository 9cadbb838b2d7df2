"""The list of classes, given or found in the labels."""

import difflib
from collections.abc import Iterable, Sequence

from sed_aug.data.annotations.rows import Row
from sed_aug.data.findings import Findings
from sed_aug.events import common_spellings, label_key


def checked_classes(classes: Sequence[str]) -> list[str]:
    names = [str(name) for name in classes]
    if isinstance(classes, str) or not names or len(set(names)) < len(names):
        raise ValueError(f"classes must be a list of different names, got {classes!r}")
    return names


def unify_spellings(tables: Sequence[list[Row]], classes: Iterable[str]) -> None:
    """Gives each label one spelling in all of a corpus's tables."""
    if names := common_spellings({row.event_label for rows in tables for row in rows}, classes):
        for rows in tables:
            for at, row in enumerate(rows):
                if row.event_label in names:
                    rows[at] = row._replace(event_label=names[row.event_label])


def classes_in(rows: Iterable[Row], findings: Findings) -> list[str]:
    labels: set[str] = set()
    spellings: dict[str, str] = {}
    for row in rows:
        if (label := row.event_label) and label not in labels:
            labels.add(label)
            if (other := spellings.setdefault(label_key(label).casefold(), label)) != label:
                findings.error(
                    "labels that differ only in case",
                    f"{row.place}: {label!r} and {other!r} differ only in case. "
                    "Use one spelling, or list both in classes=",
                )
    return sorted(labels)


def explained(label: str, classes: Sequence[str]) -> str:
    """An unknown label, with what it may stand for."""
    by_lower_case = {name.lower(): name for name in classes}
    if near := difflib.get_close_matches(label.lower(), by_lower_case, n=1):
        return f"{label!r}; the nearest is {by_lower_case[near[0]]!r}"
    return f"{label!r}; the classes are {', '.join(classes[:12])}{' ...' * (len(classes) > 12)}"
