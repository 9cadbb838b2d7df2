import shutil

import pytest


@pytest.fixture(scope="session")
def original(tmp_path_factory):
    from sed_aug.commands import review
    from tests.review.detections import write_predictions

    write_predictions(root := tmp_path_factory.mktemp("review"))
    review.main([str(root / "found"), "-o", str(root / "clips"), "--no-progress"])
    return root


@pytest.fixture
def audio(original, tmp_path, monkeypatch):
    """Work in a copy of `found` and `clips`. The recordings stay where they are."""
    for name in "found", "clips":
        shutil.copytree(original / name, tmp_path / name)
    monkeypatch.chdir(tmp_path)
    return original / "audio"
