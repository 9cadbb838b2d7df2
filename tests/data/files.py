"""Small audio files for the data sources to read."""

import numpy as np
import pytest


def write_tone(path, seconds, rate=16000, hertz=440, amplitude=0.1, margin=0.0):
    soundfile = pytest.importorskip("soundfile")
    path.parent.mkdir(parents=True, exist_ok=True)
    tone = amplitude * np.sin(2 * np.pi * hertz * np.arange(round(seconds * rate)) / rate)
    soundfile.write(path, np.pad(tone, round(margin * rate)), rate)


def write_table(path, *rows):
    lines = [("filename", "onset", "offset", "event_label"), *rows]
    path.write_text("".join("\t".join(map(str, line)) + "\n" for line in lines))
