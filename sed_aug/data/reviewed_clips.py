"""Adding reviewed detections to a corpus, as training clips whose other frames are unknown."""

import math
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from sed_aug.audio.files import Channel
from sed_aug.data.corpus import AudioFile, Clip, Corpus
from sed_aug.data.identity import sample_digests, source_files
from sed_aug.data.reviews import Verdict, read_verdicts
from sed_aug.data.splitting import RandomlySplitCorpus, find_group
from sed_aug.events import Event, common_spellings


def add_reviews(
    corpus: Corpus, reviews: Sequence[str | Path], digests: Mapping[Path, str], new_classes: bool
) -> tuple[Corpus, dict[Path, str]]:
    """Return the corpus with a training clip for each reviewed recording, and their digests.

    Validation and test stay as they are, so that the scores before and after can be compared.

    Args:
        reviews: What `read_verdicts` reads. On the same span, the later one counts.
        digests: The `sample_digests` of the corpus.
        new_classes: Whether a confirmed class that the corpus lacks is added to it.
    """
    verdicts = [verdict for path in reviews for verdict in read_verdicts(path)]
    names = common_spellings({verdict.label for verdict in verdicts}, corpus.classes)
    verdicts = [each._replace(label=names.get(each.label, each.label)) for each in verdicts]
    files = {path: _open_like(path, corpus) for path in sorted({v.recording for v in verdicts})}
    found = sample_digests(Clip("", file, ()) for file in files.values())
    labelled = {
        digests[path]
        for clips in corpus.splits.values()
        for clip in clips
        if clip.supervision != "unlabelled"
        for path in source_files(clip)
    }
    held_out = _find_held_out(files, corpus)
    verdicts = _leave_out(
        verdicts, "their recordings already have labels", lambda v: found[v.recording] in labelled
    )
    verdicts = _leave_out(
        verdicts,
        "data.split_by puts them with validation or test recordings",
        lambda v: v.recording in held_out,
    )
    confirmed = {verdict.label for verdict in verdicts if verdict.is_present and new_classes}
    classes = [*corpus.classes, *sorted(confirmed - {*corpus.classes})]
    verdicts = _leave_out(verdicts, "the data has no such class", lambda v: v.label not in classes)
    longest = _measure_longest_events(corpus)
    verdicts = _leave_out(
        verdicts,
        "they are over twice as long as any labelled event, so the sound may fill only a part",
        lambda v: _has_unsure_ends(v) and v.offset - v.onset > 2 * longest.get(v.label, math.inf),
    )

    by_recording: dict[str, dict[Event, Verdict]] = defaultdict(dict)
    for verdict in verdicts:
        by_recording[found[verdict.recording]][Event(*verdict[1:4])] = verdict
    file_with = {found[path]: file for path, file in files.items()}
    clips = [_make_clip(file_with[digest], each) for digest, each in by_recording.items()]
    others = [
        clip
        for clip in corpus.splits.get("train", ())
        if not any(digests[path] in by_recording for path in source_files(clip))
    ]
    return Corpus(classes, {**corpus.splits, "train": [*others, *clips]}), found


def _open_like(path: Path, corpus: Corpus) -> AudioFile:
    """Open a recording with the channels that the corpus uses."""
    example = next(clip.audio for clips in corpus.splits.values() for clip in clips)
    channel: Channel = getattr(example, "channel", None) if corpus.channels is None else "all"
    return AudioFile.from_path(path, channel=channel)


def _measure_longest_events(corpus: Corpus) -> dict[str, float]:
    longest: dict[str, float] = {}
    for clip in corpus.splits.get("train", ()):
        for onset, offset, label in clip.true_events:
            longest[label] = max(longest.get(label, 0), offset - onset)
    return longest


def _find_held_out(paths: Iterable[Path], corpus: Corpus) -> set[Path]:
    """A review can be of other folders, so any last part of a path can be the name."""
    if not (isinstance(corpus, RandomlySplitCorpus) and corpus.group_of):
        return set()
    clips = (clip for split, each in corpus.splits.items() if split != "train" for clip in each)
    groups = {group for clip in clips if (group := corpus.group_of.get(clip.id))}
    return {
        path
        for path in paths
        for start in range(1, len(path.parts))
        if find_group("/".join(path.parts[start:]), corpus.split_by) in groups
    }


def _leave_out(
    verdicts: list[Verdict], reason: str, is_unwanted: Callable[[Verdict], bool]
) -> list[Verdict]:
    if unwanted := list(filter(is_unwanted, verdicts)):
        example = f"{reason}, as for {unwanted[0].label!r} in {unwanted[0].recording}"
        if len(unwanted) == len(verdicts):
            raise ValueError(f"none of the verdicts in data.reviews can be used, since {example}")
        warnings.warn(f"{len(unwanted)} verdicts are not used, since {example}", stacklevel=3)
    return [verdict for verdict in verdicts if not is_unwanted(verdict)]


def _make_clip(file: AudioFile, verdicts: Mapping[Event, Verdict]) -> Clip:
    if (last := max(verdicts)).onset >= file.duration:
        raise ValueError(
            f"{file.path} lasts {file.duration:g} s, but has a verdict at {last.onset:g} s: is it "
            "the recording that was reviewed?"
        )
    spans = {e._replace(offset=min(e.offset, file.duration)): v for e, v in verdicts.items()}
    events = tuple(sorted(event for event, verdict in spans.items() if verdict.is_present))
    bounds = tuple((spans[event].low_freq, spans[event].high_freq) for event in events)
    return Clip(
        f"reviewed/{file.digest[:8]}/{file.path.name}",
        file,
        events,
        frequencies=() if all(math.isnan(high) for _, high in bounds) else bounds,
        known=tuple(sorted(_trim(e) if _has_unsure_ends(v) else e for e, v in spans.items())),
    )


def _has_unsure_ends(verdict: Verdict) -> bool:
    """Unless the listener drew the box, they have confirmed the sound, but not its times."""
    return verdict.is_present and not verdict.is_drawn


def _trim(event: Event) -> Event:
    """Keep the middle half. Training on the ends makes detections grow with every round."""
    margin = (event.offset - event.onset) / 4
    return event._replace(onset=event.onset + margin, offset=event.offset - margin)
