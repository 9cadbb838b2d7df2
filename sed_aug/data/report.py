"""A corpus and its findings, as text."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import median

import pandas as pd

from sed_aug.data.corpus import SUPERVISIONS, Clip, Corpus
from sed_aug.data.findings import Findings, first_few
from sed_aug.features import audio_info


def described(corpus: Corpus, files: Iterable[Path]) -> Iterator[str]:
    """Paragraphs on the splits, the classes and the audio `files`."""
    if splits := {split: clips for split, clips in corpus.splits.items() if clips}:
        sizes = pd.DataFrame.from_dict({s: _sizes(c) for s, c in splits.items()}, orient="index")
        yield "Clips (lengths in seconds)\n" + sizes.to_string(float_format="{:.2f}".format)
    if splits and corpus.classes:
        counts = pd.concat({s: _counts(c, corpus.classes) for s, c in splits.items()}, axis=1)
        yield f"Classes ({len(corpus.classes)})\n" + counts.to_string(float_format="{:.1f}".format)
    forms: Counter[tuple[int, int]] = Counter()
    for path in files:
        with suppress(OSError, ValueError):  # the findings name these
            info = audio_info(path)
            forms[info.sample_rate, info.channels] += 1
    if forms:
        rows = [(*form, count) for form, count in forms.most_common()]
        table = pd.DataFrame(rows, columns=["hertz", "channels", "files"])
        yield "Audio\n" + table.to_string(index=False)


def listed(findings: Findings, shown: int) -> Iterator[str]:
    """A paragraph for each kind of finding, the gravest last, where the eye lands."""
    levels = {"Note": findings.notes, "Warning": findings.warnings, "Error": findings.errors}
    for level, kinds in levels.items():
        for kind, messages in kinds.items():
            yield "\n  ".join([f"{level}: {kind} ({len(messages)})", *first_few(messages, shown)])


def _sizes(clips: Sequence[Clip]) -> dict[str, float]:
    kinds = Counter(clip.supervision for clip in clips)
    seconds = [float(clip.audio.duration) for clip in clips]
    return {
        **{kind: kinds[kind] for kind in SUPERVISIONS},
        "no event": sum(clip.supervision == "strong" and not clip.events for clip in clips),
        "minutes": sum(seconds) / 60,
        "shortest": min(seconds),
        "median": median(seconds),
        "longest": max(seconds),
    }


def _counts(clips: Sequence[Clip], classes: Sequence[str]) -> pd.DataFrame:
    events, seconds = dict.fromkeys(classes, 0), dict.fromkeys(classes, 0.0)
    for clip in clips:
        for onset, offset, label in clip.true_events:
            events[label] += 1
            seconds[label] += offset - onset
    table = pd.DataFrame({"events": events, "seconds": seconds})
    if tags := Counter(tag for clip in clips for tag in clip.tags):
        table["weak"] = [tags[name] for name in classes]
    return table
