"""Columns that a table's layout leaves unread, but that may change what its rows mean."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from sed_aug.data.annotations.columns import NAMES, NO_LABELS, REMARKS
from sed_aug.data.annotations.layouts import Layout
from sed_aug.data.annotations.rows import place
from sed_aug.data.annotations.text import cells_of
from sed_aug.data.annotations.values import is_number


def rival_labels(layout: Layout) -> Iterator[str]:
    """As with `class` beside `species`."""
    if (at := layout.places.get("event_label")) is None or not layout.header:
        return
    taken = layout.header[at]
    rivals = [name for name in layout.header if name in NAMES["event_label"] and name != taken]
    if rivals and not taken.startswith("event_label"):
        yield not_taken(taken, rivals[0])


def not_taken(taken: str, rival: str) -> str:
    return f"the labels are read from {taken}, and not from {rival}; label_column chooses"


def unread_recordings(layout: Layout, head: Sequence[str], recording: str) -> Iterator[str]:
    """As with `ytid` ahead of the times, in a table that is taken for `recording`'s alone."""
    rows = [cells_of(text, layout.separator) for text in head[layout.skip :]]
    for at, name in enumerate(layout.header[: layout.places["onset"]]):
        if at in layout.places.values() or name in REMARKS | NO_LABELS:
            continue
        texts = {cells[at] for cells in rows if at < len(cells) and not is_number(cells[at])}
        if len(texts - {"", name}) > 1:
            yield (
                f"all events are taken to be in {recording}; if {name} tells their recordings "
                "apart, call that column filename"
            )


def merged_recordings(path: Path, folders: Mapping[str, Mapping[str, int]]) -> Iterator[str]:
    """`folders` has, for each filename, the first line of each value in a column such as `site`."""
    for name, lines in folders.items():
        if len(lines) > 1:
            first, second, *_ = lines
            yield (
                f"{place(path, lines[second])}: {name} of {first} and of {second} is taken for one "
                "recording; if they are two, put their folders in the filenames"
            )
