import logging
import os
from unittest import mock

import pytest


@pytest.fixture
def train(tmp_path, monkeypatch):
    """Runs the recipe in this process, from `tmp_path`, and undoes its global settings."""
    pytest.importorskip("hydra")
    from sed_aug.commands.train import main

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(logging.root, "handlers", [])
    with mock.patch.dict(os.environ):
        os.environ.pop("HYDRA_FULL_ERROR", None)
        yield lambda *arguments: main(list(arguments))
