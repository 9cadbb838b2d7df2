from pathlib import Path

import numpy as np
import pytest

from tests.kernels.conftest import set_threads  # noqa: F401


@pytest.fixture(scope="session")
def reference():
    return dict(np.load(Path(__file__).parents[1] / "reference" / "log_mel.npz"))


@pytest.fixture(params=["torch", "numba"])
def backend(request):
    return request.param


@pytest.fixture
def write_audio(tmp_path):
    soundfile = pytest.importorskip("soundfile")

    def write(samples, rate, name="clip.wav", subtype="FLOAT", **options):
        soundfile.write(tmp_path / name, samples, rate, subtype, **options)
        return tmp_path / name

    return write


@pytest.fixture(autouse=True)
def one_thread(set_threads):  # noqa: F811
    """torch's threads spin while they wait, which is slow on a busy machine."""
    set_threads(1)
