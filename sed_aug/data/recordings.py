"""Corpora of recordings with label files."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import cast

from sed_aug import arguments
from sed_aug.data.annotations.formats import Columns, Options
from sed_aug.data.annotations.readers import Names
from sed_aug.data.annotations.reading import LabelReader
from sed_aug.data.annotations.rows import in_bulk
from sed_aug.data.audio_file import AudioFile
from sed_aug.data.classes import checked_classes, classes_in, unify_spellings
from sed_aug.data.corpus import SPLITS, Clip, Corpus
from sed_aug.data.entries import NO_LABELS, Entry, Listing, listing
from sed_aug.data.findings import Findings, gathered
from sed_aug.data.identity import find_copies, find_shared_recordings
from sed_aug.data.indexing import Indexer
from sed_aug.data.splitting import RandomlySplitCorpus, checked_shares, split_by_recording

Entries = Entry | Sequence[Entry] | None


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
    missing: str = "error",
    no_labels: str = "error",
    format: str | None = None,
    columns: Columns | None = None,
    label: str | None = None,
    label_column: str | None = None,
    names: Names | None = None,
    ignore: Iterable[str] = (),
    pattern: str = "*",
    findings: Findings | None = None,
) -> Corpus:
    """Recordings with labels in any format of `read_events`, already split.

    Args:
        root: the folder that the other paths are relative to.
        train, val, test: a table, a folder of recordings with a label file beside each,
            `{"labels": ..., "audio": ...}` (without labels for unlabelled audio), or a list of
            these; None leaves the split out. Only `train` may be weak or unlabelled. A further
            key `"name"` makes an entry a source that quotas can count on its own, and
            `"format"`, `"columns"` and `"label"` apply to that entry alone.
        audio: the folder that a table's filenames are relative to, or one for each split.
        classes: in label order. By default those of the first split, sorted.
        decode: check every sample of every file now, and not only its header.
        channel: the channel to use, counted from 0. By default the channels are averaged.
        missing: "error" or "skip", for a labelled recording that is not there.
        no_labels: for a recording that its folder has no labels for: "error", "unlabelled",
            "empty" (it has no event) or "skip".
        format, columns, label, label_column, names, ignore, pattern: as for `read_events`.
        findings: takes the faults in the data, which then raise nothing.
    """
    root = Path(str(root))  # Hydra reads 2024 as a number
    given = dict(zip(SPLITS, (train, val, test), strict=True))
    entries = {split: _listed(split, each) for split, each in given.items() if each is not None}
    if not entries:
        raise ValueError("at least one of train, val and test must name a table")
    folders = audio if isinstance(audio, Mapping) else dict.fromkeys(entries, audio)
    _check_choices(decode, missing, no_labels)
    for entry in chain(*entries.values()) if findings is None else ():
        if isinstance(entry, str | Path) and not (root / entry).exists():
            raise FileNotFoundError(f"there is no label file or folder {root / entry}")
    with gathered(findings) as findings, in_bulk():
        names = root / names if isinstance(names, str | Path) else names
        options = Options(format, columns or {}, label, label_column)
        reader = LabelReader(findings, options, names, ignore, pattern)
        listings = {}
        for split, each in entries.items():
            usual = root / str(folders[split]) if split in folders else None
            listings[split] = [listing(entry, root, usual, reader, no_labels) for entry in each]
        indexer = _indexer(list(listings.values()), classes, decode, missing, findings, channel)
        splits = {split: indexer.clips(each) for split, each in listings.items()}
        for split, clips in splits.items():
            _check_split(split, clips, findings)
        files = {split: map(_file_of, clips) for split, clips in splits.items()}
        for message in find_shared_recordings(files):
            findings.error("recordings in two splits", message)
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
    channel: int | None = None,
    missing: str = "error",
    no_labels: str = "error",
    format: str | None = None,
    columns: Columns | None = None,
    label: str | None = None,
    label_column: str | None = None,
    names: Names | None = None,
    ignore: Iterable[str] = (),
    pattern: str = "*",
    findings: Findings | None = None,
) -> Corpus:
    """One folder of recordings with their label files, or one table, split by recording.

    Args:
        audio: the recordings' folder, relative to the labels'. By default that folder itself,
            or a folder `audio` beside a table whose recordings are not there.
        val_share, test_share: about how many of the strongly labelled recordings go there.
        seed: with its name, decides a recording's split.
        classes: by default all that the labels have, sorted.

    The rest is as for `labelled_recordings`.
    """
    root, shares = Path(str(root)), checked_shares(val_share, test_share)
    seed = arguments.integer("seed", seed)
    _check_choices(decode, missing, no_labels)
    if not root.exists():
        raise FileNotFoundError(f"there is no label file or folder {root}")
    folder, labels = (root, ".") if root.is_dir() else (root.parent, root.name)
    with gathered(findings) as findings, in_bulk():
        names = folder / names if isinstance(names, str | Path) else names
        options = Options(format, columns or {}, label, label_column)
        reader = LabelReader(findings, options, names, ignore, pattern)
        entry = {"labels": labels, "audio": "." if audio is None else audio}
        found = listing(entry, folder, None, reader, no_labels)
        if audio is None and (folder / "audio").is_dir():
            names_in_table = {row.filename for row in found.rows}
            is_elsewhere = not any((folder / name).exists() for name in names_in_table)
            if is_elsewhere and root.is_file():
                found = found._replace(audio=folder / "audio")
            elif is_elsewhere and (root / "train.tsv").exists():
                raise ValueError(
                    f"{root} is already split, into train.tsv and other tables: use data=tables"
                )
        listings = [found]
        indexer = _indexer([listings], classes, decode, missing, findings, channel)
        clips = indexer.clips(listings)
        copies = find_copies((clip.id, _file_of(clip)) for clip in clips)
        groups = [[name for name, _ in group] for group in copies]
        try:
            splits = split_by_recording(clips, shares, seed, groups)
        except ValueError as error:
            splits = {"train": clips}
            if not findings.errors:  # mending those may bring enough recordings
                findings.error("too few recordings", f"{root}: {error}")
    return RandomlySplitCorpus(indexer.classes, splits, clips, shares, seed, groups)


def _file_of(clip: Clip) -> AudioFile:
    return cast(AudioFile, clip.audio)


def _listed(split: str, entries: Entry | Sequence[Entry]) -> list[Entry]:
    if isinstance(entries, str) or not isinstance(entries, Sequence):
        return [entries]
    if not entries:
        raise ValueError(f"{split} is an empty list; None leaves a split out")
    return list(entries)


def _check_choices(decode: bool, missing: str, no_labels: str) -> None:
    arguments.flag("decode", decode)
    arguments.choice("missing", missing, ("error", "skip"))
    arguments.choice("no_labels", no_labels, NO_LABELS)


def _indexer(
    splits: Sequence[Sequence[Listing]],
    classes: Sequence[str] | None,
    decode: bool,
    missing: str,
    findings: Findings,
    channel: int | None,
) -> Indexer:
    if channel is not None:
        arguments.integer("channel", channel, low=0)
    listed = () if classes is None else checked_classes(classes)
    unify_spellings([each.rows for each in chain(*splits)], listed)
    if classes is not None:
        return Indexer(listed, decode, missing == "skip", findings, channel)
    for listings in splits:  # later ones only stand in, so that their labels are not all unknown
        if found := classes_in(chain(*(each.rows for each in listings)), findings):
            break
        if not findings.errors:
            source = next(row.path for each in listings for row in each.rows)
            findings.error("no classes", f"{source} holds no event, so pass classes=")
    return Indexer(found, decode, missing == "skip", findings, channel)


def _check_split(split: str, clips: Sequence[Clip], findings: Findings) -> None:
    if not clips and not findings.errors:
        findings.error("empty splits", f"none of the recordings of {split} is there")
    others = [clip for clip in clips if clip.supervision != "strong"]
    if others and split != "train":
        findings.error(
            "splits that cannot be scored",
            f"{split} needs events with times, but {len(others)} of its recordings have none, "
            f"such as the {others[0].supervision} {others[0].id}",
        )
