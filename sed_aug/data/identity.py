"""Recognising a recording by its samples, independently of its name and file format."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from operator import attrgetter
from pathlib import Path
from typing import TypeVar, cast

import torch
from torch import Tensor

from sed_aug.audio.files import (
    CancellingChannelsError,
    audio_info,
    hash_samples,
    load_audio,
    stream_audio,
)
from sed_aug.data.checks import Problems
from sed_aug.data.corpus import AudioFile, Clip, fingerprint

_EXCERPT_SAMPLES = 1024

Owner = TypeVar("Owner", bound=Hashable)


def find_copies(files: Iterable[tuple[Owner, AudioFile]]) -> list[list[tuple[Owner, AudioFile]]]:
    """Return the groups of files that have the same samples but different owners.

    An owner is, for example, a split. To save time, only files with equal lengths and digests
    are opened again, and these are read in full only if a short excerpt is equal too.
    """
    groups = [list(files)]
    keys: list[Callable[[AudioFile], Hashable]] = [
        attrgetter("duration", "digest"),
        _excerpt_digest,
        lambda file: sample_digest(file.path),
    ]
    for key in keys:
        by_key = defaultdict(list)
        for number, group in enumerate(groups):
            for owner, file in group:
                by_key[number, key(file)].append((owner, file))
        groups = [group for group in by_key.values() if len({owner for owner, _ in group}) > 1]
    return groups


def file_of(clip: Clip) -> AudioFile:
    return cast(AudioFile, clip.audio)


def report_shared_recordings(splits: Mapping[str, Iterable[Clip]], problems: Problems) -> None:
    for message in find_shared_recordings({s: map(file_of, each) for s, each in splits.items()}):
        problems.error("recordings in two splits", message)


def find_shared_recordings(splits: Mapping[str, Iterable[AudioFile]]) -> Iterator[str]:
    """Yield a message for each recording that is in more than one split."""
    for group in find_copies((split, file) for split, files in splits.items() for file in files):
        (split, file), *_, (other_split, other) = group
        where = (
            f"{file.path} is in {split} and in {other_split}"
            if file.path == other.path
            else f"{file.path} in {split} and {other.path} in {other_split} have the same samples"
        )
        yield f"{where}, so the scores would be too high: keep the recording in one split"


def sample_digest(path: Path) -> str:
    """Hash the mono samples of a file, at its own sample rate."""
    return _mono_digest(lambda channel: stream_audio(path, audio_info(path).sample_rate, channel))


def sample_digests(clips: Iterable[Clip]) -> dict[Path, str]:
    """Hash the samples of every file that the clips are made from."""
    clips = list(clips)
    files = (clip.audio for clip in clips if isinstance(clip.audio, AudioFile))
    known = {file.path: file.digest for file in files if file.is_decoded and file.channel is None}
    paths = {path for clip in clips for path in source_files(clip)}
    unknown = sorted(paths - known.keys())
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return known | dict(zip(unknown, pool.map(sample_digest, unknown), strict=True))


def source_files(clip: Clip) -> list[Path]:
    """Return the files that a clip is read or mixed from. Generated audio has none."""
    sounds = [getattr(clip.audio, "background", clip.audio)]
    sounds += [placement.sound for placement in getattr(clip.audio, "placements", ())]
    return [path for sound in sounds if isinstance(path := getattr(sound, "path", None), Path)]


def data_fingerprint(clips: Iterable[Clip], digests: Mapping[Path, str]) -> str:
    """Hash the clips' samples and labels, but not their names or their order."""
    described = []
    for clip in clips:
        sounds = [digests[path] for path in source_files(clip)]
        sounds += [f"{each.snr_db:.3f}" for each in getattr(clip.audio, "placements", ())]
        confidences = clip.confidences or (1.0,) * len(clip.events)
        labels = sorted(zip(clip.events, confidences, strict=True))
        in_order = Clip(
            " ".join(sounds),
            clip.audio,
            tuple(event for event, _ in labels),
            clip.supervision,
            tuple(sorted(clip.tags)),
            tuple(confidence for _, confidence in labels),
            known=clip.known and tuple(sorted(clip.known)),
        )
        described.append(fingerprint([in_order]))
    return hashlib.sha256("".join(sorted(described)).encode()).hexdigest()


def _excerpt_digest(file: AudioFile) -> str:
    start = file.duration / 3
    return _mono_digest(
        lambda channel: [load_audio(file.path, None, _EXCERPT_SAMPLES, channel, start)]
    )


def _mono_digest(read: Callable[[int | None], Iterable[Tensor]]) -> str:
    """Hash the mean of the channels, whichever a run uses, or the first one if they cancel."""
    try:
        return hash_samples(map(Tensor.numpy, read(None)))
    except CancellingChannelsError:
        return hash_samples(map(Tensor.numpy, read(0)))
