"""Scenes from folders of isolated events and backgrounds."""

from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from sed_aug import arguments
from sed_aug.data.audio_file import AudioFile
from sed_aug.data.corpus import Corpus
from sed_aug.data.findings import raise_problems
from sed_aug.data.identity import find_shared_recordings
from sed_aug.data.scenes import SceneMixer, Sounds
from sed_aug.features import audio_info, load_audio
from sed_aug.features.folders import audio_files, visible

_TRIM_FRAME, _TRIM_HOP = 512, 128
_LEAST_POWER = 1e-10
_ANY_RATE = 16000


@dataclass(frozen=True)
class FileSound:
    """`duration` seconds of a file, from `start` on."""

    path: Path
    start: float
    duration: float
    channel: int | None = None

    def part(self, start: float, duration: float, sample_rate: int) -> Tensor:
        samples = max(round(min(duration, self.duration - start) * sample_rate), 1)
        return load_audio(self.path, sample_rate, samples, self.channel, self.start + start)


def folder_scenes(
    root: str | Path, trim_db: float | None = 40, *, channel: int | None = None, **mixing: Any
) -> Corpus:
    """Scenes from `root`/events/SPLIT/CLASS/ and `root`/backgrounds/SPLIT/.

    Args:
        trim_db: cut off each event's start and end where they are this far below its peak.
            With None the whole file counts as the event.
        channel: the channel to use, counted from 0. By default the channels are averaged.
        mixing: the arguments of `SceneMixer`.
    """
    mixer, root = SceneMixer(**mixing), str(root)  # Hydra reads 2024 as a number
    trim_db = None if trim_db is None else arguments.positive("trim_db", trim_db)
    problems: list[str] = []
    sounds: dict[str, Sounds] = {}
    files: dict[str, list[AudioFile]] = {}
    classes: list[str] = []
    for split in mixer.scenes:
        parent = Path(root, "events", split)
        folders = [path for path in visible(parent, "*") if path.is_dir()]
        if not folders:
            raise ValueError(f"{parent} should hold a folder of recordings for each class")
        classes = classes or [folder.name for folder in folders]
        problems += [
            f"{folder} is an unknown class; the classes are {', '.join(classes)}"
            for folder in folders
            if folder.name not in classes
        ]
        problems += [f"{path} is in no class's folder" for path in audio_files(parent, "*")]
        events = {folder.name: _sounds_in(folder, trim_db, channel, problems) for folder in folders}
        problems += [
            f"{sound.path} is silent for all of a scene's {mixer.duration} s: set trim_db=40"
            for sound in chain(*events.values())
            if sound.duration > mixer.duration
            and not sound.part(0, mixer.duration, _ANY_RATE).any()
        ]
        backgrounds = _sounds_in(Path(root, "backgrounds", split), None, channel, problems)
        sounds[split] = Sounds(events, backgrounds)
        files[split] = [
            AudioFile.checked(sound.path, False, channel)
            for sound in chain(*events.values(), backgrounds)
        ]
    raise_problems([*problems, *find_shared_recordings(files)])
    return mixer.corpus(classes, sounds)


def _sounds_in(
    folder: Path, trim_db: float | None, channel: int | None, problems: list[str]
) -> list[FileSound]:
    paths = audio_files(folder)
    if not paths:
        problems.append(f"{folder} holds no audio file")
    sounds = []
    for path in paths:
        try:
            sounds.append(_sound(path, trim_db, channel))
        except (OSError, ValueError) as error:
            problems.append(str(error))
    return sounds


def _sound(path: Path, trim_db: float | None, channel: int | None) -> FileSound:
    samples, rate = load_audio(path, None, channel=channel), audio_info(path).sample_rate
    if not samples.any():
        raise ValueError(f"{path} is silent, so no SNR can be set with it")
    first, end = (0, len(samples)) if trim_db is None else _loud_part(samples.numpy(), trim_db)
    return FileSound(path, first / rate, (end - first) / rate, channel)


def _loud_part(samples: np.ndarray, trim_db: float) -> tuple[int, int]:
    """From the first to the last frame within `trim_db` of the loudest, as librosa trims."""
    frames = sliding_window_view(np.pad(np.square(samples), _TRIM_FRAME // 2), _TRIM_FRAME)
    db = 10 * np.log10(frames[::_TRIM_HOP].mean(-1).clip(min=_LEAST_POWER))
    loud = np.flatnonzero(db - db.max() > -trim_db)
    return int(loud[0]) * _TRIM_HOP, min(int(loud[-1] + 1) * _TRIM_HOP, len(samples))
