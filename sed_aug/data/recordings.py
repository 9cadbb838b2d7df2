"""Folders of recordings, labelled by a table for each split."""

import difflib
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from sed_aug import arguments
from sed_aug.data.audio_file import AudioFile
from sed_aug.data.corpus import SPLITS, Clip, Corpus, raise_problems
from sed_aug.data.tables import read_table
from sed_aug.events import Event


def labelled_recordings(
    root: str | Path,
    train: str | Path | None = "train.tsv",
    val: str | Path | None = "val.tsv",
    test: str | Path | None = "test.tsv",
    audio: str | Path | Mapping[str, str | Path] = "audio",
    classes: Sequence[str] | None = None,
    decode: bool = True,
) -> Corpus:
    """Recordings with tables of `filename, onset, offset, event_label`.

    Args:
        root: the folder that the other paths are relative to.
        train, val, test: each split's table, or None to leave it out.
        audio: the folder that filenames are relative to, or one for each split.
        classes: in label order. By default those of the first table, sorted.
        decode: check every sample of every file now, and not only its header.
    """
    root, decode = str(root), arguments.flag("decode", decode)  # Hydra reads 2024 as a number
    names = dict(zip(SPLITS, (train, val, test), strict=True))
    paths = {split: Path(root, name) for split, name in names.items() if name is not None}
    if not paths:
        raise ValueError("at least one of train, val and test must name a table")
    folders = audio if isinstance(audio, Mapping) else dict.fromkeys(paths, audio)
    if missing := [split for split in paths if split not in folders]:
        raise ValueError(f"audio names folders for {list(folders)}, but not for {missing}")
    tables = {split: read_table(path) for split, path in paths.items()}
    first = next(iter(paths))
    classes = _classes_in(tables[first], paths[first]) if classes is None else _checked(classes)
    problems: list[str] = []
    splits = {
        split: _clips(tables[split], path, Path(root, folders[split]), classes, decode, problems)
        for split, path in paths.items()
    }
    raise_problems(problems)
    return Corpus(classes, splits)


def _checked(classes: Sequence[str]) -> list[str]:
    names = [str(name) for name in classes]
    if isinstance(classes, str) or not names or len(set(names)) < len(names):
        raise ValueError(f"classes must be a list of different names, got {classes!r}")
    return names


def _classes_in(table: pd.DataFrame, path: Path) -> list[str]:
    firsts = table[table.event_label != ""].drop_duplicates("event_label")
    if firsts.empty:
        raise ValueError(f"{path} holds no event, so pass classes=")
    spellings: dict[str, str] = {}
    for label, line in zip(firsts.event_label, firsts.line, strict=True):
        if (other := spellings.setdefault(label.casefold(), label)) != label:
            raise ValueError(
                f"{path}, line {line}: {label!r} and {other!r} differ only in case. "
                "Use one spelling, or list both in classes="
            )
    return sorted(spellings.values())


def _clips(
    table: pd.DataFrame,
    path: Path,
    folder: Path,
    classes: Sequence[str],
    decode: bool,
    problems: list[str],
) -> list[Clip]:
    if table.empty:
        problems.append(f"{path} has no rows")
    files: dict[str, AudioFile | None] = {}
    events: dict[str, list[Event]] = {}
    known = set(classes)
    for name, onset, offset, label, line in table.itertuples(index=False):
        place, name = f"{path}, line {line}", Path(name).as_posix()
        if name not in files:
            try:
                files[name], events[name] = AudioFile.checked(folder / name, decode), []
            except (OSError, ValueError) as error:
                files[name] = None
                problems.append(f"{place}: {error}")
        file = files[name]
        if file is None or not label:
            continue
        if label not in known:
            problems.append(f"{place}: {name} has the unknown class {_explained(label, classes)}")
        elif onset == offset:
            warnings.warn(f"{place}: the event has no length, and is left out", stacklevel=3)
        elif onset >= file.duration:
            problems.append(f"{place}: the onset {onset} is past {name}'s {file.duration:.3f} s")
        else:
            if offset > 2 * file.duration:
                message = f"{place}: the offset {offset} is far past {name}'s {file.duration:.3f} s"
                warnings.warn(f"{message}; are the times in seconds?", stacklevel=3)
            events[name].append(Event(onset, min(offset, file.duration), label))
    return [Clip(name, file, tuple(events[name])) for name, file in files.items() if file]


def _explained(label: str, classes: Sequence[str]) -> str:
    by_lower_case = {name.lower(): name for name in classes}
    if near := difflib.get_close_matches(label.lower(), by_lower_case, n=1):
        return f"{label!r}; the nearest is {by_lower_case[near[0]]!r}"
    return f"{label!r}; the classes are {', '.join(classes[:12])}{' ...' * (len(classes) > 12)}"
