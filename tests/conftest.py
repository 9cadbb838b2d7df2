import os
from pathlib import Path

import pytest
import torch


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session")
def real_data():
    """The folder of real recordings and labels, which are not part of the repository."""
    folder = os.environ.get("SED_AUG_TEST_DATA")
    if not folder:
        pytest.skip("SED_AUG_TEST_DATA is not set")
    return Path(folder)
