"""Collecting the problems of a data set so that they are reported together, and describing it."""

import difflib
import re
import unicodedata
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median
from typing import NamedTuple

import pandas as pd

from sed_aug.audio.files import audio_info
from sed_aug.data.corpus import SUPERVISIONS, Clip, Corpus

_MAX_ERRORS_SHOWN, _MAX_WARNINGS_SHOWN = 20, 5
_MIN_SIMILARITY = 0.88
_MIN_COMPARED_LENGTH = 5  # short codes such as "EATO" and "WOTH" are similar on purpose
_MAX_COMPARED_CLASSES = 2000  # the number of pairs grows quadratically


class Problems:
    """Messages by kind. `errors` stop training, and only `check-data` shows the `notes`."""

    def __init__(self) -> None:
        self.errors: dict[str, list[str]] = defaultdict(list)
        self.warnings: dict[str, list[str]] = defaultdict(list)
        self.notes: dict[str, list[str]] = defaultdict(list)

    @property
    def error_count(self) -> int:
        return sum(map(len, self.errors.values()))

    def error(self, kind: str, message: object) -> None:
        self.errors[kind].append(str(message))

    def warn(self, kind: str, message: object) -> None:
        self.warnings[kind].append(str(message))

    def note(self, kind: str, message: object) -> None:
        self.notes[kind].append(str(message))


@contextmanager
def collect_problems(problems: Problems | None = None) -> Iterator[Problems]:
    """Yield a new `Problems`, and at the end issue its warnings and raise its errors.

    If `problems` is given, it is yielded instead, and the caller has to report it.
    """
    if problems is not None:
        yield problems
        return
    yield (problems := Problems())
    for kind, messages in problems.warnings.items():
        count = f"{kind} ({len(messages)}):\n"
        warnings.warn(count + "\n".join(_truncate(messages, _MAX_WARNINGS_SHOWN)), stacklevel=4)
    raise_problems([message for messages in problems.errors.values() for message in messages])


def raise_problems(problems: Sequence[str]) -> None:
    """Raise one ValueError for all problems, so that the user can fix them together."""
    if problems:
        raise ValueError("\n".join(_truncate(problems, _MAX_ERRORS_SHOWN)))


def _truncate(messages: Sequence[str], shown: int) -> list[str]:
    if len(messages) <= shown:
        return list(messages)
    return [*messages[:shown], f"... and {len(messages) - shown} more"]


class Resolution(NamedTuple):
    """The time resolution of the detections. The defaults mean that it is unknown."""

    label_seconds: float = 0.0
    median_frames: int = 1


def check_corpus(corpus: Corpus, resolution: Resolution, problems: Problems) -> None:
    """Add notes on things that training accepts, but that may be mistakes."""
    for first, second in _find_similar_names(corpus.classes):
        problems.note("classes with similar names", f"{first!r} and {second!r}")
    for split, clips in corpus.splits.items():
        present = {label for clip in clips for label in clip.true_tags}
        for name in corpus.classes:
            if clips and name not in present:
                problems.note("classes missing from a split", f"{split} has no {name!r}")
        for clip in clips:
            _check_events(f"{split}, {clip.id}", clip, resolution, problems)


def _check_events(location: str, clip: Clip, resolution: Resolution, problems: Problems) -> None:
    label_seconds, median_frames = resolution
    ends: dict[str, float] = {}
    for (onset, offset, label), count in sorted(Counter(clip.events).items()):
        kinds = {
            "events listed twice": count > 1,
            "overlapping events of one class": onset < ends.get(label, 0),
            f"events shorter than a frame of {label_seconds * 1e3:g} ms": (
                offset - onset < label_seconds - 1e-9
            ),
            "events that the median filter can erase; lower scoring.median_seconds": (
                offset - onset <= median_frames // 2 * label_seconds
            ),
        }
        ends[label] = max(offset, ends.get(label, 0))
        for kind in filter(kinds.get, kinds):
            problems.note(kind, f"{location}: {label!r} from {onset:g} to {offset:g} s")


def _find_similar_names(classes: Sequence[str]) -> Iterator[tuple[str, str]]:
    seen: dict[str, str] = {}
    for name in classes:
        key = re.sub(r"[\W_]", "", unicodedata.normalize("NFKD", name).casefold()) or name
        key = key.removesuffix("s") if len(key) > 3 else key
        if key in seen:
            yield seen[key], name
        elif len(key) >= _MIN_COMPARED_LENGTH and len(classes) <= _MAX_COMPARED_CLASSES:
            for other in difflib.get_close_matches(key, seen, cutoff=_MIN_SIMILARITY):
                if re.findall(r"\d+", key) == re.findall(r"\d+", other):  # not call1 and call2
                    yield seen[other], name
        seen.setdefault(key, name)


def describe_corpus(corpus: Corpus, files: Iterable[Path]) -> Iterator[str]:
    """Yield one paragraph each on the splits, the classes and the audio `files`."""
    if splits := {split: clips for split, clips in corpus.splits.items() if clips}:
        sizes = pd.DataFrame.from_dict(
            {s: _summarise_lengths(c) for s, c in splits.items()}, orient="index"
        )
        yield "Clips (lengths in seconds)\n" + sizes.to_string(float_format="{:.2f}".format)
    if splits and corpus.classes:
        counts = pd.concat({s: _count_labels(c, corpus.classes) for s, c in splits.items()}, axis=1)
        yield f"Classes ({len(corpus.classes)})\n" + counts.to_string(float_format="{:.1f}".format)
    formats: Counter[tuple[int, int]] = Counter()
    for path in files:
        with suppress(OSError, ValueError):  # these files are already listed as problems
            info = audio_info(path)
            formats[info.sample_rate, info.channels] += 1
    if formats:
        rows = [(*format, count) for format, count in formats.most_common()]
        table = pd.DataFrame(rows, columns=["hertz", "channels", "files"])
        yield "Audio\n" + table.to_string(index=False)


def describe_problems(problems: Problems, shown: int) -> Iterator[str]:
    """Yield a paragraph for each kind of problem. Errors come last, where they stay visible."""
    levels = {"Note": problems.notes, "Warning": problems.warnings, "Error": problems.errors}
    for level, kinds in levels.items():
        for kind, messages in kinds.items():
            yield "\n  ".join([f"{level}: {kind} ({len(messages)})", *_truncate(messages, shown)])


def _summarise_lengths(clips: Sequence[Clip]) -> dict[str, float]:
    kinds = Counter(clip.supervision for clip in clips)
    seconds = [float(clip.audio.duration) for clip in clips]
    return {
        **{kind: kinds[kind] for kind in SUPERVISIONS},
        "no event": sum(clip.supervision != "unlabelled" and not clip.true_tags for clip in clips),
        "minutes": sum(seconds) / 60,
        "shortest": min(seconds),
        "median": median(seconds),
        "longest": max(seconds),
    }


def _count_labels(clips: Sequence[Clip], classes: Sequence[str]) -> pd.DataFrame:
    events, seconds = dict.fromkeys(classes, 0), dict.fromkeys(classes, 0.0)
    for clip in clips:
        for onset, offset, label in clip.true_events:
            events[label] += 1
            seconds[label] += offset - onset
    table = pd.DataFrame({"events": events, "seconds": seconds})
    if tags := Counter(tag for clip in clips for tag in clip.tags):
        table["weak"] = [tags[name] for name in classes]
    return table
