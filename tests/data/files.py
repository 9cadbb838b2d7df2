"""Small audio files for the data sources to read."""

import re

import numpy as np
import pytest


def write_tone(path, seconds, rate=16000, hertz=440, amplitude=0.1, margin=0.0):
    soundfile = pytest.importorskip("soundfile")
    path.parent.mkdir(parents=True, exist_ok=True)
    tone = amplitude * np.sin(2 * np.pi * hertz * np.arange(round(seconds * rate)) / rate)
    # Files with the same samples would be one recording, so each tone starts with a faint mark.
    place = re.sub(r".*/pytest-\d+/(popen-gw\d+/)?", "", path.as_posix())
    mark = np.random.default_rng(list(place.encode())).integers(4, size=len(tone[:16]))
    tone[:16] += mark / 2**15 * (amplitude > 0)
    soundfile.write(path, np.pad(tone, round(margin * rate)), rate)


def write_table(path, *rows):
    lines = [("filename", "onset", "offset", "event_label"), *rows]
    path.write_text("".join("\t".join(map(str, line)) + "\n" for line in lines))
