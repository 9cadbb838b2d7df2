"""Reading audio files."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from sed_aug import arguments

AudioPath = str | os.PathLike[str]

AUDIO_SUFFIXES = (
    *(".aif", ".aifc", ".aiff", ".au", ".caf", ".flac", ".mp3", ".oga", ".ogg", ".opus"),
    *(".rf64", ".snd", ".w64", ".wav", ".wave"),
)

_BLOCK_SAMPLES = 1 << 18
_UNKNOWN_LENGTH = 2**63 - 1  # what libsndfile reports for a header without a length
_RESAMPLER_REACH = 256  # samples at the lower rate; soxr's filter has died out well before


class AudioInfo(NamedTuple):
    sample_rate: int
    samples: int
    channels: int

    @property
    def duration(self) -> float:
        """In seconds."""
        return self.samples / self.sample_rate


def audio_info(path: AudioPath) -> AudioInfo:
    """What the header says. Only a file whose header has no length is decoded, to count it."""
    with _open(path) as file:
        samples = file.frames
        if samples == _UNKNOWN_LENGTH:
            samples = sum(len(block) for block in _blocks(file, samples))
        return AudioInfo(file.samplerate, samples, file.channels)


def load_audio(
    path: AudioPath,
    target_rate: int | None = 16000,
    max_length: int | None = None,
    channel: int | None = None,
    start: float = 0.0,
) -> Tensor:
    """A file's samples as a 1-D float32 tensor.

    Args:
        target_rate: The rate to resample to; None keeps the file's.
        max_length: The most samples to return, at `target_rate`. The rest is not read.
        channel: The channel to take, from 0; None averages them.
        start: The second at which to begin. What comes before is not read.
    """
    import soxr

    if target_rate is not None:
        target_rate = arguments.integer("target_rate", target_rate, low=1)
    if max_length is not None:
        max_length = arguments.integer("max_length", max_length, low=0)
    with _open(path) as file:
        if channel is not None:
            arguments.integer(f"channel of {path}", channel, 0, file.channels - 1)
        rate = file.samplerate
        target_rate = target_rate or rate
        if first := round(arguments.number("start", start, low=0) * rate):
            if first >= file.frames:
                raise ValueError(f"start is {start} s, but {path} ends at {file.frames / rate} s")
            file.seek(first)
        needed = file.frames if max_length is None else _needed(max_length, rate, target_rate)
        blocks = [_mono(block, channel) for block in _blocks(file, needed)]
    samples = np.concatenate([np.empty(0, np.float32), *blocks])
    if not np.isfinite(samples).all():
        raise ValueError(f"{path} holds samples that are NaN or infinite")
    if target_rate != rate:
        samples = soxr.resample(samples, rate, target_rate)
    return torch.from_numpy(samples[:max_length])


@contextmanager
def _open(path: AudioPath) -> Iterator[Any]:
    import soundfile

    class Stream(soundfile.SoundFile):
        # soundfile seeks after each read of a seekable file, which fails at the end of a FLAC
        # file whose header has no length.
        def seekable(self) -> bool:
            return False

    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must be a string or a Path, got {path!r}")
    if not os.path.exists(path):
        raise FileNotFoundError(f"there is no audio file {path}")
    if os.fspath(path).lower().endswith(".raw"):
        raise ValueError(f"cannot read {path} as audio: raw samples have no header")
    try:
        with Stream(os.fspath(path)) as file:
            yield file
    except soundfile.SoundFileError as error:
        raise ValueError(f"cannot read {path} as audio: {error}") from error


def _blocks(file: Any, limit: int) -> Iterator[np.ndarray]:
    """Up to `limit` samples, in blocks (samples, channels), so no header decides an allocation."""
    while len(block := file.read(min(limit, _BLOCK_SAMPLES), "float32", always_2d=True)):
        limit -= len(block)
        yield block


def _mono(block: np.ndarray, channel: int | None) -> np.ndarray:
    if channel is not None:
        return block[:, channel].copy()
    # Many times faster than `mean` along so short an axis.
    return sum(block.T[1:], start=block[:, 0]) / block.shape[1]


def _needed(length: int, rate: int, target_rate: int) -> int:
    """The samples at `rate` on which the first `length` at `target_rate` depend."""
    if rate == target_rate:
        return length
    return math.ceil(rate * (length / target_rate + _RESAMPLER_REACH / min(rate, target_rate)))
