"""Noticing sound past the point at which libsndfile takes a file to end."""

import io
import os
import re
from contextlib import suppress
from typing import Any, BinaryIO

_SAMPLED_BYTES = 1 << 18
_MP3_SLACK = 1 << 14  # samples; a seek stops a few frames short of its aim
_WAV_SLACK = 1 << 12  # bytes
_TAG_OR_CHUNK = re.compile(rb"ID3|TAG|(?!RIFF)[\w ]{4}")
_OGG_PAGE = re.compile(rb"OggS\0.{9}(.{4})", re.DOTALL)  # with the number of its stream
_LONGEST_OGG_PAGE = 1 << 16


def goes_on(file: Any) -> bool:
    """`file` is an open SoundFile."""
    check = {"MP3": _mp3, "WAV": _wav, "WAVEX": _wav, "OGG": _ogg}.get(file.format)
    if check is None or not os.path.isfile(file.name):  # A pipe cannot be read again.
        return False
    with open(file.name, "rb") as raw:
        return check(raw)


def _mp3(raw: BinaryIO) -> bool:
    """Files joined end to end, and some of variable bit rate."""
    import soundfile

    with suppress(soundfile.SoundFileError):
        with soundfile.SoundFile(raw) as file:
            file.seek(file.frames - 1)
        with soundfile.SoundFile(io.BytesIO(raw.read(_SAMPLED_BYTES))) as rest:
            return rest.frames > _MP3_SLACK and len(rest.read(_MP3_SLACK)) == _MP3_SLACK
    return False


def _wav(raw: BinaryIO) -> bool:
    """A recorder that loses power leaves the header that it wrote last."""
    import soundfile

    mark, size = raw.read(4), int.from_bytes(raw.read(4), "little")
    if mark != b"RIFF" or size < len("WAVE"):  # with no size, libsndfile reads to the end
        return False
    end = raw.seek(size + size % 2, os.SEEK_CUR)
    if not _is_sound(raw.read(_SAMPLED_BYTES)):
        return False
    raw.seek(0)
    with suppress(soundfile.SoundFileError), soundfile.SoundFile(raw) as file:
        file.seek(file.frames)  # the samples have a size of their own, which may be right
        raw.seek(max(raw.tell(), end))
        return _is_sound(raw.read(_SAMPLED_BYTES))
    return False


def _is_sound(rest: bytes) -> bool:
    return len(rest.strip(b"\0\xff")) > _WAV_SLACK and not _TAG_OR_CHUNK.match(rest)


def _ogg(raw: BinaryIO) -> bool:
    """Files joined end to end, whose last page belongs to another stream than their first."""
    first = _OGG_PAGE.findall(raw.read(_LONGEST_OGG_PAGE))
    raw.seek(max(raw.seek(0, os.SEEK_END) - _LONGEST_OGG_PAGE, 0))
    return not set(_OGG_PAGE.findall(raw.read())[-1:]) <= set(first[:1])
