"""The one way that kernels are compiled with numba."""

import functools
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compiles on first use, without the GIL, and keeps the machine code on disk."""
    # Python's check for division by zero would keep loops from being vectorised.
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy"}
    # numba notices changes to the kernel's own file only, but caches the code that it calls too.
    folders = Path(function.__code__.co_filename).parent, Path(__file__).parent
    function.__qualname__ += f"_{_fingerprint(*folders)}"
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # No folder can be written to, as in a read-only container.
        return numba.njit(**options)(function)


def inner(function: Callable[..., Any]) -> Callable[..., Any]:
    """For code that only kernels call, and that allocates nothing.

    It is inlined, and has no Python entry point or reference counts.
    """
    wrappers = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    arithmetic = {"error_model": "numpy", "fastmath": {"contract"}}  # fused multiply-adds
    options: dict[str, Any] = {"_nrt": False, "forceinline": True, **arithmetic, **wrappers}
    return numba.njit(**options)(function)


@functools.cache
def _fingerprint(*folders: Path) -> str:
    sources = (path.read_bytes() for folder in folders for path in sorted(folder.glob("*.py")))
    return f"{zlib.crc32(b''.join(sources)):08x}"
