import pytest

from tests.primitives.backends import BACKENDS, force_backend


@pytest.fixture(autouse=True, params=BACKENDS)
def on_every_backend(request, monkeypatch):
    force_backend(request.param, monkeypatch)
