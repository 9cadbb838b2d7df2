"""What training accepts in a corpus, but its owner may not have meant."""

import difflib
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from sed_aug.data.corpus import Clip, Corpus
from sed_aug.data.findings import Findings

_LIKENESS = 0.88
_SHORTEST_COMPARED = 5  # codes such as "EATO" and "WOTH", or syllables, are meant to be alike
_MOST_CLASSES_COMPARED = 2000  # each with each other


class Resolution(NamedTuple):
    """Of the detections. The defaults stand for one that is not known."""

    label_seconds: float = 0.0
    median_frames: int = 1


def note_suspects(corpus: Corpus, resolution: Resolution, findings: Findings) -> None:
    for first, second in _alike(corpus.classes):
        findings.note("classes spelt nearly alike", f"{first!r} and {second!r}")
    for split, clips in corpus.splits.items():
        present = {label for clip in clips for label in labels_in(clip)}
        for name in corpus.classes if clips else ():
            if name not in present:
                findings.note("classes missing from a split", f"{split} has no {name!r}")
        for clip in clips:
            _note_events(f"{split}, {clip.id}", clip, resolution, findings)


def labels_in(clip: Clip) -> Iterable[str]:
    return clip.tags or (event.label for event in clip.true_events)


def _note_events(place: str, clip: Clip, resolution: Resolution, findings: Findings) -> None:
    label_seconds, median_frames = resolution
    ends: dict[str, float] = {}
    for (onset, offset, label), count in sorted(Counter(clip.events).items()):
        kinds = {
            "events listed twice": count > 1,
            "events that overlap one of their class": onset < ends.get(label, 0),
            f"events shorter than a frame of {label_seconds * 1e3:g} ms": (
                offset - onset < label_seconds - 1e-9
            ),
            "events that the median filter can erase; lower scoring.median_seconds": (
                offset - onset <= median_frames // 2 * label_seconds
            ),
        }
        ends[label] = max(offset, ends.get(label, 0))
        for kind in filter(kinds.get, kinds):
            findings.note(kind, f"{place}: {label!r} from {onset:g} to {offset:g} s")


def _alike(classes: Sequence[str]) -> Iterator[tuple[str, str]]:
    seen: dict[str, str] = {}
    for name in classes:
        key = re.sub(r"[\W_]", "", unicodedata.normalize("NFKD", name).casefold()) or name
        key = key.removesuffix("s") if len(key) > 3 else key
        if key in seen:
            yield seen[key], name
        elif len(key) >= _SHORTEST_COMPARED and len(classes) <= _MOST_CLASSES_COMPARED:
            for other in difflib.get_close_matches(key, seen, cutoff=_LIKENESS):
                if re.findall(r"\d+", key) == re.findall(r"\d+", other):  # not call1 and call2
                    yield seen[other], name
        seen.setdefault(key, name)
