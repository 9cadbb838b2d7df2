"""What some tests need, and not every supported environment has."""

import pytest
import torch

needs_symbolic_fft = pytest.mark.skipif(
    torch.__version__ < "2.3", reason="torch 2.2 cannot trace an FFT of a dynamic size"
)


def import_torchaudio():
    """Skips the test where torchaudio is absent, or was built for another torch."""
    try:
        import torchaudio
    except (ImportError, OSError, RuntimeError) as error:
        pytest.skip(f"torchaudio does not import: {error}")
    return torchaudio


def torch_dtype(name):
    """Skips the test where torch has no such dtype, as with uint16 before 2.3."""
    if not hasattr(torch, name):
        pytest.skip(f"this torch has no {name}")
    return getattr(torch, name)
