"""The one way that kernels are compiled with numba."""

from collections.abc import Callable
from typing import Any

import numba


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compiles on first use, without the GIL, and keeps the machine code on disk."""
    # Python's check for division by zero would keep loops from being vectorised.
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy"}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # No folder can be written to, as in a read-only container.
        return numba.njit(**options)(function)


def inner(function: Callable[..., Any]) -> Callable[..., Any]:
    """For code that only kernels call, and that allocates nothing.

    Without a Python entry point or reference counts, it compiles and runs faster.
    """
    wrappers = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    options: dict[str, Any] = {"_nrt": False, "error_model": "numpy", **wrappers}
    return numba.njit(**options)(function)
