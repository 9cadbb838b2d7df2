"""Libraries that the tests compare with, and that the package does not need."""

import pytest


def import_torchaudio():
    """Skips the test where torchaudio is absent, or was built for another torch."""
    try:
        import torchaudio
    except (ImportError, OSError, RuntimeError) as error:
        pytest.skip(f"torchaudio does not import: {error}")
    return torchaudio
