"""A folder of clips to review: the record of what was cut, and where the user has put each clip."""

import json
import re
import shlex
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from sed_aug.audio.folders import REVIEW_RECORD, find_paths
from sed_aug.data.annotations.cells import parse_label
from sed_aug.data.annotations.naming import has_audio_suffix
from sed_aug.data.annotations.tables import UNSURE_WORDS, YES_OR_NO
from sed_aug.storage import atomic_write, check_version

RECORD, RECORD_VERSION = REVIEW_RECORD, 1
SOUND, PICTURE = ".wav", ".png"
CORRECT, WRONG, UNSURE, DONE = "correct", "wrong", "unsure", "done.txt"

# The meaning of each folder that is not a class. A name such as "1" or "x" could be a class.
_VERDICT_FOLDERS: dict[str, bool | None] = {
    **{word: answer for word, answer in YES_OR_NO.items() if word[1:2].isalpha()},
    **dict.fromkeys(["good", "right", "true positives"], True),
    **dict.fromkeys(["bad", "trash", "deleted", "false positives"], False),
    **dict.fromkeys(["noise", "background", "other"], False),
    **dict.fromkeys([*UNSURE_WORDS, "todo", "later", "skip", "unheard", "not reviewed"]),
}
_UNCLEAR_FOLDER = re.compile(r"done|checked|heard|reviewed|(new|untitled) folder.*")
_WINDOWS_DEVICE = re.compile(r"con|prn|aux|nul|(com|lpt)\d", re.IGNORECASE)
_NUMBER = re.compile(r"_n\d+")
_MAX_NAME_BYTES = 80


class ReviewClip(NamedTuple):
    name: str  # of its sound and its picture, without the suffix
    recording: str  # relative to the folder of the recordings
    onset: float
    offset: float
    label: str
    confidence: float


class Record(NamedTuple):
    recordings: Path  # their folder, as an absolute path
    folders: dict[str, str]  # by class
    clips: list[ReviewClip]
    confidences: dict[str, list[float]]  # of all detections, also those that were not cut


class Answer(NamedTuple):
    """What the user has said about a clip."""

    is_correct: bool | None  # None if nobody knows
    other_label: str | None = None


def write_record(record: Record, folder: Path) -> None:
    content = {
        "version": RECORD_VERSION,
        **record._asdict(),
        "recordings": str(record.recordings),
        "clips": [clip._asdict() for clip in record.clips],
    }
    with atomic_write(folder / RECORD) as unfinished:
        unfinished.write_text(json.dumps(content) + "\n")


def read_record(folder: Path) -> Record:
    path = folder / RECORD
    try:
        content = json.loads(path.read_bytes())
        check_version("it", content["version"], RECORD_VERSION)
        clips = [ReviewClip(**clip) for clip in content["clips"]]
        return Record(
            Path(content["recordings"]), content["folders"], clips, content["confidences"]
        )
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"cannot read {path} ({error}), which lists the clips") from error


def make_safe_name(text: str) -> str:
    """Return a short name that every file system accepts. It keeps the end of a long text."""
    name = re.sub(r"[^\w ()+,.-]", "_", unicodedata.normalize("NFC", text))
    return name.encode()[-_MAX_NAME_BYTES:].decode(errors="ignore").strip(". ") or "_"


def name_class_folders(classes: Iterable[str]) -> dict[str, str]:
    """Give each class a folder of its own, even where letter case does not count."""
    folders, taken = {}, {CORRECT, WRONG, UNSURE, _key(RECORD)}
    for label in classes:
        name = make_safe_name(label)
        name = f"_{name}" if _WINDOWS_DEVICE.fullmatch(name.partition(".")[0]) else name
        while _key(name) in taken:
            name += " (class)"
        taken.add(_key(name))
        folders[label] = name
    return folders


def _key(name: str) -> str:
    return parse_label(unicodedata.normalize("NFC", name).casefold().replace("_", " "))


class SortedClips:
    """The clips of a review folder, as the user has sorted them.

    A clip that still lies in its folder may not have been heard. So it is confirmed only once that
    folder has been marked as done.
    """

    def __init__(self, folder: Path) -> None:
        self.folder, self.record = folder, read_record(folder)
        self._labels = {_key(name): label for label, name in self.record.folders.items()}
        self._files = self._find_files()
        self._clips: dict[str, list[ReviewClip]] = defaultdict(list)
        for clip in self.record.clips:
            self._clips[clip.label].append(clip)
        found = {self._labels.get(_key(at.name)): at for at in folder.iterdir() if at.is_dir()}
        self._homes = {label: found[label] for label in self._clips if label in found}
        self._moves = {clip: self._find_move(clip) for clip in self.record.clips}
        for label in self._clips:
            self._check_class(label)

    def read_answers(self) -> dict[ReviewClip, Answer]:
        done = {label for label in self._homes if self._is_done(label)}
        if unclear := [label for label in self._list_changed() if label not in done]:
            raise ValueError(
                f"some clips were taken out of {self._homes[unclear[0]]}. If you have heard all "
                f"that are left, confirm them with `{self.command} --done`. If you stopped half "
                f"way, first move those that you have not heard to the folder {UNSURE}"
            )
        return {
            clip: move or Answer(True if clip.label in done else None)
            for clip, move in self._moves.items()
        }

    def mark_done(self, names: Collection[str]) -> list[str]:
        """Confirm what is left in these classes' folders, or else in those that were changed.

        Returns the classes that are still untouched.
        """
        labels = [n if n in self._homes else self._labels.get(_key(n), n) for n in names]
        if unknown := [label for label in labels if label not in self._homes]:
            raise ValueError(
                f"{self.folder} has no clips of {unknown[0]!r}, only of {', '.join(self._homes)}"
            )
        for label in labels or self._list_changed():
            if not self._is_done(label):
                note = "The clips that are left in this folder count as correct.\n"
                (self._homes[label] / DONE).write_text(note)
        waiting = (label for label in self._homes if not self._is_done(label))
        return [label for label in waiting if not any(map(self._moves.get, self._clips[label]))]

    @property
    def command(self) -> str:
        return f"sed-aug review {shlex.quote(str(self.folder))}"

    def _is_done(self, label: str) -> bool:
        return any(path.stem.lower() == "done" for path in self._homes[label].iterdir())

    def _list_changed(self) -> list[str]:
        """Return the classes that have lost some of their clips, but not all."""
        moves = {label: [self._moves[clip] for clip in self._clips[label]] for label in self._homes}
        return [label for label, each in moves.items() if any(each) and not all(each)]

    def _find_files(self) -> dict[tuple[ReviewClip, str], list[Path]]:
        """Find each clip's sounds and pictures, even if a word was added to their names."""
        by_number = {_NUMBER.findall(clip.name)[-1]: clip for clip in self.record.clips}
        files = defaultdict(list)
        for path in find_paths(self.folder, "**/*"):
            kind = SOUND if has_audio_suffix(path.name) else path.suffix.lower()
            if kind not in (SOUND, PICTURE) or path.is_dir():
                continue
            clips = filter(None, map(by_number.get, _NUMBER.findall(path.name.lower())))
            if clip := next((each for each in clips if _key(each.name) in _key(path.stem)), None):
                files[clip, kind].append(path)
            elif kind == SOUND or _NUMBER.search(path.name):
                raise ValueError(
                    f"{path} is not a clip of this review. If you renamed it, give it its name "
                    f"back, which is in {RECORD}. Otherwise, move it out of {self.folder}"
                )
        return dict(files)

    def _find_move(self, clip: ReviewClip) -> Answer | None:
        """Return None if the clip lies where it was put. Its sound or its picture can decide."""
        places: dict[Answer, Path] = {}
        at_home = []
        for kind in SOUND, PICTURE:
            answers = {
                path: self._read_place(path, clip) for path in self._files.get((clip, kind), [])
            }
            if len({*answers.values()}) > 1:
                raise ValueError(f"{' and '.join(map(str, answers))} are one clip: keep only one")
            places |= {answer: path for path, answer in answers.items() if answer}
            at_home.append([path for path, answer in answers.items() if not answer])
        if len(places) > 1:
            paths = " and ".join(map(str, places.values()))
            raise ValueError(f"{paths} are one clip: put them in the same folder")
        if places:
            return next(iter(places))
        if not all(at_home):
            # A whole folder may have been deleted because its class is of no interest.
            return Answer(False if clip.label in self._homes else None)
        for paths_at_home in at_home:
            if _key(clip.name) not in (_key(path.stem) for path in paths_at_home):
                raise ValueError(
                    f"{paths_at_home[0]} was renamed, but only its folder gives a verdict: move it "
                    f"to {CORRECT}, {WRONG}, {UNSURE} or another class"
                )
        return None

    def _read_place(self, path: Path, clip: ReviewClip) -> Answer | None:
        parts = path.relative_to(self.folder).parts[:-1]
        keys = [key for key in map(_key, parts) if key not in self._labels]
        if len(said := {_VERDICT_FOLDERS[key] for key in keys if key in _VERDICT_FOLDERS}) == 1:
            return Answer(said.pop())
        if len(parts) != 1 or any(map(_UNCLEAR_FOLDER.fullmatch, keys)):
            raise ValueError(
                f"the place of {path} gives no verdict: move it to {CORRECT}, {WRONG}, {UNSURE} or "
                f"the folder of a class, directly in {self.folder}"
            )
        label = self._labels.get(_key(parts[0]), parse_label(parts[0]))
        return None if label == clip.label else Answer(False, label)

    def _check_class(self, label: str) -> None:
        """Refuse a change to a whole folder that may not be meant as a verdict."""
        clips, home = self._clips[label], self.folder / self.record.folders[label]
        if label not in self._homes:
            others = {move.other_label for move in map(self._moves.get, clips) if move}
            if others := others - {None, *self.record.folders}:
                raise ValueError(
                    f"{home} is missing, and its clips are in {others.pop()}. If you renamed it, "
                    "give it its name back. If that is their true class, create it again, empty"
                )
            return
        sounds, pictures = (
            [path for clip in clips for path in self._files.get((clip, kind), [])]
            for kind in (SOUND, PICTURE)
        )
        left = [path for path in sounds + pictures if path.parent == self._homes[label]]
        if len(left) > 1 and not (sounds and pictures):
            gone, kept = ("pictures", "sounds") if sounds else ("sounds", "pictures")
            raise ValueError(
                f"all {gone} of {home} are gone, but not the {kept}. If all are wrong, delete the "
                f"{kept} too. Otherwise, put the {gone} back"
            )
