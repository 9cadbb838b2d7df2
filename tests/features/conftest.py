from pathlib import Path

import numpy as np
import pytest


@pytest.fixture(scope="session")
def reference():
    return dict(np.load(Path(__file__).parents[1] / "reference" / "log_mel.npz"))


@pytest.fixture
def write_audio(tmp_path):
    soundfile = pytest.importorskip("soundfile")

    def write(samples, rate, name="clip.wav", subtype="FLOAT", **options):
        soundfile.write(tmp_path / name, samples, rate, subtype, **options)
        return tmp_path / name

    return write
