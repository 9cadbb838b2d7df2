"""Building a corpus from recordings and their label files."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from sed_aug import arguments
from sed_aug.audio.folders import find_audio_files
from sed_aug.data.annotations.formats import Columns, ReadOptions
from sed_aug.data.annotations.naming import RecordingFinder
from sed_aug.data.annotations.readers import Names
from sed_aug.data.annotations.reading import UNREADABLE, LabelReader, pause_garbage_collector
from sed_aug.data.annotations.tables import LabelRow
from sed_aug.data.checks import Problems, collect_problems
from sed_aug.data.class_folders import looks_like_class_folders
from sed_aug.data.corpus import SPLITS, Clip, Corpus
from sed_aug.data.identity import report_shared_recordings
from sed_aug.data.indexing import EntryRows, Indexer
from sed_aug.data.splitting import check_fractions, split_randomly

Entry = str | Path | Mapping[str, Any]
Entries = Entry | Sequence[Entry] | None

_ENTRY_OPTIONS = {"format", "columns", "label"}


def labelled_recordings(
    root: str | Path,
    train: Entries = "train.tsv",
    val: Entries = "val.tsv",
    test: Entries = "test.tsv",
    audio: str | Path | Mapping[str, str | Path] = "audio",
    classes: Sequence[str] | None = None,
    decode: bool = True,
    *,
    channel: int | None = None,
    channels: int | str | None = None,
    missing: str = "error",
    no_labels: str = "error",
    format: str | None = None,
    columns: Columns | None = None,
    label: str | None = None,
    label_column: str | None = None,
    names: Names | None = None,
    ignore: Iterable[str] = (),
    pattern: str = "*",
    problems: Problems | None = None,
) -> Corpus:
    r"""Build a corpus from recordings that are already divided into splits.

    The labels can be in any format that `read_events` reads. Each split is an entry or a list of
    entries. An entry is one of these:

    - a label file, whose recordings are in `audio`;
    - a folder with recordings, label files, or both;
    - a mapping with `"labels"` and `"audio"`. Without `"labels"`, the recordings are unlabelled.
      It can also have a `"name"` for use in quotas, and its own `"format"`, `"columns"` and
      `"label"`.

    Args:
        root: The folder that all other paths are relative to.
        train: The training entries, which can be strongly labelled, weakly labelled or unlabelled.
            None leaves a split out.
        val: The validation entries. They need strong labels or, for tagging, weak labels.
        test: The test entries, which need the same.
        audio: The folder of the recordings, or a mapping from each split to its folder.
        classes: The classes, in the order of the labels' rows. The default is the classes of the
            first split, sorted.
        decode: Whether to check every sample of every file now. False checks only the headers.
        channel: The channel to use, counted from 0. By default the channels are averaged.
        channels: "all", or their number, keeps the channels. Every file must have equally many.
        missing: What to do if a labelled recording does not exist: "error" or "skip".
        no_labels: What to do with a recording that has no labels in its folder: "error",
            "unlabelled", "empty" (it has no event) or "skip".
        format: As for `read_events`.
        columns: As for `read_events`.
        label: As for `read_events`.
        label_column: As for `read_events`.
        names: As for `read_events`. A path is relative to `root`.
        ignore: As for `read_events`.
        pattern: As for `read_events`.
        problems: Used by `check-data`, to collect the problems instead of raising an error.

    Returns:
        The corpus. Its audio is read when a batch needs it.

    Raises:
        ValueError: If the labels or the audio have errors, or two splits share a recording. The
            message lists all errors together.

    Examples:
        >>> from pathlib import Path
        >>> import soundfile
        >>> from sed_aug.data import labelled_recordings
        >>> Path("audio").mkdir()
        >>> soundfile.write("audio/a.wav", [0.1, -0.1] * 8000, 16000)
        >>> _ = Path("train.tsv").write_text("file\tstart\tend\tlabel\na.wav\t0.2\t0.7\tdog\n")
        >>> corpus = labelled_recordings(".", val=None, test=None)
        >>> corpus.splits["train"][0].events
        (Event(onset=0.2, offset=0.7, label='dog'),)
    """
    root = Path(str(root))  # Hydra reads 2024 as a number
    given = dict(zip(SPLITS, (train, val, test), strict=True))
    entries = {split: _as_list(split, each) for split, each in given.items() if each is not None}
    if not entries:
        raise ValueError("at least one of train, val and test must name a table")
    folders = audio if isinstance(audio, Mapping) else dict.fromkeys(entries, audio)
    for entry in chain(*entries.values()):
        if problems is None and isinstance(entry, str | Path) and not (root / entry).exists():
            raise FileNotFoundError(f"there is no label file or folder {root / entry}")
    with collect_problems(problems) as problems, pause_garbage_collector():
        indexer = Indexer(problems, classes, decode, missing, channel, channels)
        options = ReadOptions(format, columns or {}, label, label_column)
        reader = LabelReader(problems, options, names, ignore, pattern, root, as_truth=True)
        rows = {}
        for split, each in entries.items():
            folder = root / str(folders[split]) if split in folders else None
            rows[split] = [_read_entry(entry, root, folder, reader, no_labels) for entry in each]
        indexer.choose_classes(rows.values())
        splits = {split: indexer.make_clips(each) for split, each in rows.items()}
        indexer.check_channels()
        for split, clips in splits.items():
            _check_split(split, clips, problems)
        report_shared_recordings(splits, problems)
    return Corpus(indexer.classes, splits)


def folder_recordings(
    root: str | Path,
    audio: str | Path | None = None,
    val_share: float = 0.15,
    test_share: float = 0.15,
    seed: int = 0,
    classes: Sequence[str] | None = None,
    decode: bool = True,
    *,
    split_by: str = "recording",
    channel: int | None = None,
    channels: int | str | None = None,
    missing: str = "error",
    no_labels: str = "error",
    format: str | None = None,
    columns: Columns | None = None,
    label: str | None = None,
    label_column: str | None = None,
    names: Names | None = None,
    ignore: Iterable[str] = (),
    pattern: str = "*",
    problems: Problems | None = None,
) -> Corpus:
    r"""Build a corpus from one folder or table, and split it randomly by recording.

    Copies of a recording stay in one split. Recordings without labels go to training, and so do
    those with weak labels, unless no recording has an event.

    Args:
        root: A folder of recordings with their label files, or one table. At least one recording
            with events is needed for each split.
        audio: The folder of the recordings, relative to the folder of the labels. By default they
            are next to the labels, or else in a folder `audio` next to the table.
        val_share: The approximate fraction of the other recordings for validation.
        test_share: The approximate fraction of the other recordings for testing.
        seed: The seed of the split. A recording's split depends on the seed and on its name.
        classes: The classes, in the order of the labels' rows. The default is all classes in the
            labels, sorted.
        decode: As for `labelled_recordings`.
        split_by: What stays in one split: a "recording", a "folder", or all recordings in whose
            names a regular expression finds the same text, such as the site or the day.
        channel: As for `labelled_recordings`.
        channels: As for `labelled_recordings`.
        missing: As for `labelled_recordings`.
        no_labels: As for `labelled_recordings`.
        format: As for `read_events`.
        columns: As for `read_events`.
        label: As for `read_events`.
        label_column: As for `read_events`.
        names: As for `read_events`. A path is relative to the folder of the labels.
        ignore: As for `read_events`.
        pattern: As for `read_events`.
        problems: Used by `check-data`, to collect the problems instead of raising an error.

    Returns:
        The corpus. A split whose fraction is 0 is left out.

    Raises:
        ValueError: If the labels or the audio have errors. The message lists all of them.

    Examples:
        >>> from pathlib import Path
        >>> import soundfile
        >>> from sed_aug.data import folder_recordings
        >>> for name, level in zip("abc", (0.1, 0.2, 0.3)):
        ...     soundfile.write(f"{name}.wav", [level, -level] * 8000, 16000)
        ...     _ = Path(f"{name}.txt").write_text("0.2\t0.7\tdog\n")
        >>> {split: len(clips) for split, clips in folder_recordings(".").splits.items()}
        {'train': 1, 'val': 1, 'test': 1}
    """
    root, fractions = Path(str(root)), check_fractions(val_share, test_share)
    seed = arguments.integer("seed", seed)
    if not root.exists():
        raise FileNotFoundError(f"there is no label file or folder {root}")
    if root.is_dir() and looks_like_class_folders(root):
        raise ValueError(
            f"{root} holds folders of recordings, but no label file. If each folder is a class, "
            "use data=class_folders"
        )
    folder, labels = (root, ".") if root.is_dir() else (root.parent, root.name)
    with collect_problems(problems) as problems, pause_garbage_collector():
        indexer = Indexer(problems, classes, decode, missing, channel, channels)
        options = ReadOptions(format, columns or {}, label, label_column)
        reader = LabelReader(problems, options, names, ignore, pattern, folder, as_truth=True)
        entry = {"labels": labels, "audio": "." if audio is None else audio}
        found = _read_entry(entry, folder, None, reader, no_labels)
        if audio is None and (folder / "audio").is_dir():
            names_in_table = {row.filename for row in found.rows}
            is_elsewhere = not any((folder / name).exists() for name in names_in_table)
            if is_elsewhere and root.is_file():
                found = found._replace(audio=folder / "audio")
            elif is_elsewhere and (root / "train.tsv").exists():
                raise ValueError(
                    f"{root} is already split, into train.tsv and other tables: use data=tables"
                )
        indexer.choose_classes([[found]])
        clips = indexer.make_clips([found])
        indexer.check_channels()
        corpus = split_randomly(root, indexer.classes, clips, fractions, seed, split_by, problems)
    return corpus


def _as_list(split: str, entries: Entry | Sequence[Entry]) -> list[Entry]:
    if isinstance(entries, str) or not isinstance(entries, Sequence):
        return [entries]
    if not entries:
        raise ValueError(f"{split} is an empty list; None leaves a split out")
    return list(entries)


def _check_split(split: str, clips: Sequence[Clip], problems: Problems) -> None:
    if not clips and not problems.errors:
        problems.error("empty splits", f"none of the recordings of {split} exists")
    others = [clip for clip in clips if clip.supervision == "unlabelled"]
    if others and split != "train":
        problems.error(
            "splits that cannot be scored",
            f"{split} needs labels, but {len(others)} of its recordings have none, "
            f"such as the unlabelled {others[0].id}",
        )


def _read_entry(
    entry: Entry, root: Path, default_audio: Path | None, reader: LabelReader, no_labels: str
) -> EntryRows:
    """Read an entry whose paths are relative to `root`.

    Args:
        default_audio: The folder of the split, for an entry that has no audio of its own.
        no_labels: What to do with the recordings that a folder has no labels for.
    """
    arguments.choice("no_labels", no_labels, ("error", "unlabelled", "empty", "skip"))
    labels, audio, source = _parse_entry(entry, root)
    if isinstance(entry, Mapping):
        reader = copy(reader)
        reader.options = replace(reader.options, **{k: entry[k] for k in _ENTRY_OPTIONS & {*entry}})
    if audio is None and labels is not None and labels.is_dir() and find_audio_files(labels):
        labels, audio = labels if reader.find_label_files(labels) else None, labels
    has_own_audio = audio is not None  # `default_audio` may also have other splits' recordings
    if (audio := audio or default_audio) is None:
        raise ValueError(f"audio must give a folder for the split of {labels}")
    if labels is None:
        if not (names := _list_recordings(audio)):
            reader.problems.error("missing audio", f"{audio} holds no audio file")
        rows = [LabelRow(audio, 0, name, supervision="unlabelled") for name in names]
        return EntryRows(rows, audio, source)
    errors_before = reader.problems.error_count
    try:
        rows = reader.read(labels, audio, allow_notes=has_own_audio and no_labels == "error")
    except (OSError, ValueError) as error:
        reader.problems.error(UNREADABLE, error)
        return EntryRows([], audio)
    if not rows and reader.problems.error_count == errors_before:
        reader.problems.error(UNREADABLE, f"{labels} has no rows")
    if has_own_audio and labels.is_dir():
        rows += _handle_recordings_without_labels(rows, audio, reader, no_labels)
    return EntryRows(rows, audio, source)


def _parse_entry(entry: Entry, root: Path) -> tuple[Path | None, Path | None, str | None]:
    """Return the labels, the folder of recordings and the name, if the entry has them."""
    given = entry if isinstance(entry, Mapping) else {"labels": entry}
    values = given.get("labels"), given.get("audio")
    are_paths = all(isinstance(value, str | Path | int | None) for value in values)
    unknown_keys = set(given) - {"name", "labels", "audio", *_ENTRY_OPTIONS}
    if not are_paths or unknown_keys or values == (None, None):
        raise ValueError(
            f"an entry is a path or {{labels: PATH, audio: FOLDER, name: NAME}}, optionally "
            f"with format, columns or label, got {entry!r}"
        )
    if (name := given.get("name")) is not None and not (isinstance(name, str) and name):
        raise ValueError(f"the name of an entry must be a word such as 'synthetic', got {name!r}")
    labels, audio = (None if value is None else root / str(value) for value in values)
    return labels, audio, name


def _list_recordings(folder: Path) -> list[str]:
    return [path.relative_to(folder).as_posix() for path in find_audio_files(folder)]


def _handle_recordings_without_labels(
    rows: list[LabelRow], audio: Path, reader: LabelReader, no_labels: str
) -> list[LabelRow]:
    recordings, listed = RecordingFinder(audio), set()
    for name in {row.filename for row in rows}:
        with suppress(ValueError):  # an unclear name is reported when the clips are made
            listed.add(recordings.resolve(name))
    names = [
        name
        for name in _list_recordings(audio)
        if name not in listed and audio / name not in reader.recordings_with_unreadable_labels
    ]
    if no_labels in ("unlabelled", "empty"):
        supervision = "strong" if no_labels == "empty" else no_labels
        return [LabelRow(audio, 0, name, supervision=supervision) for name in names]
    for name in names:
        message = f"{audio / name} has no label file"
        if no_labels == "skip":
            reader.problems.warn("recordings left out for lack of labels", message)
        else:
            advice = "add one, or set data.no_labels to empty (it has no event), unlabelled or skip"
            reader.problems.error("recordings without labels", f"{message}: {advice}")
    return []
