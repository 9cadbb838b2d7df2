"""A folder of sounds that augmentations draw from."""

import os
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from sed_aug.features.audio import AudioInfo, AudioPath, audio_info, decoded_info, load_audio
from sed_aug.features.folders import audio_files
from sed_aug.primitives.waveform import PLACES

_SCAN_SECONDS = 30


class SoundFolder:
    """Lists its files when they are first needed, and keeps nothing else."""

    def __init__(self, folder: AudioPath) -> None:
        if not isinstance(folder, str | os.PathLike):
            raise TypeError(f"folder must be a string or a Path, got {folder!r}")
        if not os.fspath(folder):
            raise ValueError("folder must name a folder of audio files, got ''")
        self.path = Path(folder)

    @cached_property
    def files(self) -> list[Path]:
        folder = self.path.expanduser()
        if not folder.is_dir():
            raise ValueError(f"folder must be a folder of audio files, but {folder} is none")
        if not (files := audio_files(folder)):
            raise ValueError(f"folder {folder} holds no audio file")
        for path in files:  # so that a damaged file is refused now, and not when it is drawn
            audio_info(path)
        return files

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return type(self), (str(self.path),)

    def __repr__(self) -> str:
        return repr(str(self.path))


def read_part(path: Path, place: int, samples: int, sample_rate: int) -> Tensor:
    """`samples` of a file, looped if it is short; `place` runs up to `PLACES` at its end."""
    part = _part(path, audio_info(path), place, samples, sample_rate)
    if not len(part):  # An MP3 file's header can promise far more than there is.
        part = _part(path, decoded_info(path), place, samples, sample_rate)
    if not len(part) or (not part.any() and _is_silent(path)):
        raise ValueError(f"{path} is silent, so no SNR can be set with it")
    return part


def _part(path: Path, info: AudioInfo, place: int, samples: int, sample_rate: int) -> Tensor:
    size = info.samples * sample_rate // info.sample_rate
    # Rounded as AddSound does, so that a clip's part does not depend on its padding.
    start = place * size // PLACES - place * samples // PLACES
    skipped = start if size > samples else 0
    part = load_audio(path, sample_rate, samples, start=skipped / sample_rate)
    if not len(part) or (len(part) == samples and start == skipped):
        return part
    return part[(torch.arange(samples) + start - skipped) % len(part)]


def _is_silent(path: Path) -> bool:
    info = audio_info(path)
    block = _SCAN_SECONDS * info.sample_rate
    return not any(
        load_audio(path, None, block, start=first / info.sample_rate).any()
        for first in range(0, info.samples, block)
    )
