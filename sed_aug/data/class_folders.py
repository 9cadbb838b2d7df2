"""Building a corpus from one folder of clips for each class."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from sed_aug import arguments
from sed_aug.audio.folders import REVIEW_RECORD, find_audio_files
from sed_aug.data.annotations.cells import parse_label
from sed_aug.data.annotations.formats import ReadOptions
from sed_aug.data.annotations.reading import LabelReader
from sed_aug.data.annotations.tables import LabelRow
from sed_aug.data.checks import Problems, collect_problems, raise_problems
from sed_aug.data.corpus import SPLITS, Clip, Corpus
from sed_aug.data.identity import file_of, find_copies, report_shared_recordings
from sed_aug.data.indexing import EntryRows, Indexer
from sed_aug.data.splitting import check_fractions, find_group, split_randomly

_BACKGROUND = re.compile(r"_?backgrounds?([ _-]?noise)?_?", re.IGNORECASE)
_SPLIT_OF_FOLDER = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


class _Place(NamedTuple):
    """What the folders say about a clip."""

    split: str
    tag: str  # empty for background
    name: str  # the path inside the folder of its class


def class_folder_clips(
    root: str | Path,
    background: str | Path | None = None,
    val_share: float = 0.15,
    test_share: float = 0.15,
    seed: int = 0,
    classes: Sequence[str] | None = None,
    decode: bool = True,
    *,
    split_by: str = "recording",
    channel: int | None = None,
    channels: int | str | None = None,
    problems: Problems | None = None,
) -> Corpus:
    """Build a corpus of tagged clips from one folder for each class.

    Copies of a clip in the folders of several classes get all these tags, and stay in one split.

    Args:
        root: The folder of the class folders. It can also hold `train`, `val` and `test`, each
            with class folders. A split that is not there is drawn at random from the others.
        background: The folder of clips that have no class, relative to the class folders or to
            `root`. By default it is the one called "background", if there is one.
        val_share: As for `folder_recordings`.
        test_share: As for `folder_recordings`.
        seed: As for `folder_recordings`.
        classes: The classes, in the order of the labels' rows. The default is the names of the
            folders, sorted.
        decode: As for `labelled_recordings`.
        split_by: As for `folder_recordings`. "folder" means a folder inside the class folders, so
            that `wren/north` and `robin/north` stay together.
        channel: As for `labelled_recordings`.
        channels: As for `labelled_recordings`.
        problems: Used by `check-data`, to collect the problems instead of raising an error.

    Returns:
        The corpus, whose clips have weak labels.

    Raises:
        ValueError: If the audio has errors, or two splits share a recording.

    Examples:
        >>> from pathlib import Path
        >>> import soundfile
        >>> from sed_aug.data import class_folder_clips
        >>> for number, name in enumerate(["owl", "wren"] * 3, start=1):
        ...     Path("clips", name).mkdir(parents=True, exist_ok=True)
        ...     soundfile.write(f"clips/{name}/{number}.wav", [number / 10, 0] * 8000, 16000)
        >>> [clip.tags for clip in class_folder_clips("clips").splits["test"]]
        [('owl',), ('wren',)]
    """
    root, fractions = Path(str(root)), check_fractions(val_share, test_share)
    seed = arguments.integer("seed", seed)
    places, rows = _find_places(root, background), defaultdict(list)
    for name, place in places.items():
        rows[place.split].append(LabelRow(root, 0, name, event_label=place.tag, supervision="weak"))
    with collect_problems(problems) as problems:
        indexer = Indexer(problems, classes, decode, "error", channel, channels)
        entries = {split: [EntryRows(rows[split], root)] for split in SPLITS if split in rows}
        indexer.choose_classes(entries.values())
        given = {s: _share_tags(indexer.make_clips(e), problems) for s, e in entries.items()}
        indexer.check_channels()
        report_shared_recordings(given, problems)
        fractions = {split: each for split, each in fractions.items() if split not in given}
        clips, names = given.pop("train", []), {name: at.name for name, at in places.items()}
        corpus = split_randomly(
            root, indexer.classes, clips, fractions, seed, split_by, problems, names
        )
        splits = {**corpus.splits, **given}
        group_of = (
            {} if split_by == "recording" else _find_groups(splits, names, split_by, problems)
        )
    return replace(corpus, splits=splits, group_of=group_of, given=given)


def find_class_files(
    root: str | Path, background: str | Path | None = None
) -> dict[str, tuple[str, ...]]:
    """Return the tags of each clip, by its path relative to `root`. See `class_folder_clips`."""
    places = _find_places(Path(root), background)
    return {name: (place.tag,) if place.tag else () for name, place in places.items()}


def looks_like_class_folders(root: Path) -> bool:
    """Whether the recordings are in several subfolders, and no file could hold labels."""
    folders = {path.parent for path in find_audio_files(root)} - {root}
    return len(folders) > 1 and not LabelReader(Problems(), ReadOptions()).find_label_files(root)


def _find_places(root: Path, background: str | Path | None) -> dict[str, _Place]:
    if not root.is_dir():
        raise FileNotFoundError(f"there is no folder {root}, which should hold the class folders")
    if (root / REVIEW_RECORD).is_file():
        raise ValueError(
            f"{root} is a review, in which a clip counts only once it has a verdict. To train on "
            "it, pass data.reviews=[PATH] beside your labelled data"
        )
    paths = [path.relative_to(root) for path in find_audio_files(root)]
    inner = {path.parts[:2] for path in paths if len(path.parts) > 2}
    splits = sorted({top for top, _ in inner if top.lower() in _SPLIT_OF_FOLDER})
    # One such folder among others is a class, such as the sound of a train.
    is_split = len(splits) > 1 or {*splits} == {path.parts[0] for path in paths}
    if not is_split and splits:
        for other, shared in sorted(inner):
            if other != splits[0] and (splits[0], shared) in inner:
                raise ValueError(
                    f"{root / splits[0]} and {root / other} both hold {shared}. If they are "
                    f"splits, call them train, val and test. If they are classes, rename "
                    f"{splits[0]}"
                )
    places = {}
    for folder in _find_backgrounds(root, splits if is_split else [], background):
        for file in find_audio_files(folder):
            name, inside = Path(os.path.relpath(file, root)), file.relative_to(folder)
            split = _find_split(name) or _find_split(inside) if is_split else None
            inside = Path(*inside.parts[1:]) if is_split and _find_split(inside) else inside
            places[name.as_posix()] = _Place(split or "train", "", inside.as_posix())
    if background is not None and not places:
        raise FileNotFoundError(f"there is no background folder {root / str(background)} of clips")
    problems = []
    for path in paths:
        if path.as_posix() in places:
            continue
        tag, *rest = path.parts[is_split:] or [""]
        if not (split := _find_split(path) if is_split else "train"):
            problems.append(f"{root / path} is in none of the folders train, val and test")
        elif not rest:
            problems.append(f"{root / path} is not in a folder of its class: move it into one")
        else:
            places[path.as_posix()] = _Place(split, parse_label(tag), "/".join(rest))
    raise_problems(problems)
    if not any(place.tag for place in places.values()):
        raise ValueError(f"{root} must hold a folder of audio files for each class, and has none")
    return dict(sorted(places.items()))


def _find_backgrounds(root: Path, splits: list[str], background: str | Path | None) -> list[Path]:
    parents = [root, *(root / name for name in splits)]
    if background is None:
        folders = [p for each in parents for p in each.iterdir() if _BACKGROUND.fullmatch(p.name)]
    else:
        folders = [each / str(background) for each in parents]
    return [folder for folder in folders if folder.is_dir()]


def _find_split(path: Path) -> str | None:
    return _SPLIT_OF_FOLDER.get(path.parts[0].lower()) if len(path.parts) > 1 else None


def _find_groups(
    splits: Mapping[str, Sequence[Clip]], names: Mapping[str, str], by: str, problems: Problems
) -> dict[str, str]:
    """Return the group of each clip, and report the groups that given splits have separated."""
    group_of, first = dict[str, str](), dict[str, tuple[str, str]]()
    for split, clips in splits.items():
        for clip in clips:
            if group := find_group(names[clip.id], by):
                group_of[clip.id] = group
                other, name = first.setdefault(group, (split, clip.id))
                if other != split:
                    message = f"{name} in {other} and {clip.id} in {split} are both of {group!r}"
                    problems.error("groups in two splits", f"{message}: keep them in one split")
    return group_of


def _share_tags(clips: list[Clip], problems: Problems) -> list[Clip]:
    by_id = {clip.id: clip for clip in clips}
    for group in find_copies((clip.id, file_of(clip)) for clip in clips):
        copies = [by_id[name] for name, _ in group]
        tags = tuple(sorted({tag for clip in copies for tag in clip.tags}))
        if tags and not all(clip.tags for clip in copies):
            paths = " and ".join(str(file.path) for _, file in group)
            message = f"{paths} have the same samples, but only one is background: delete one"
            problems.error("recordings labelled twice", message)
        by_id |= {clip.id: replace(clip, tags=tags) for clip in copies}
    return list(by_id.values())
