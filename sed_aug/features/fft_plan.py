"""The tables of a real FFT that works in place, by decimation in frequency.

An even frame is read as a complex one of half the size, with its odd samples as the imaginary
parts, and the two spectra are untangled afterwards. An odd frame has zeros for imaginary parts.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

RADICES = (4, 2, 7, 5, 3)  # 8 saves a pass, but its legs crowd the registers and the cache
CACHED_POINTS = 256  # in the widest vectors, these fill a 32 KiB cache


class FftPlan(NamedTuple):
    points: int  # complex values in the transform
    spread: int  # from one sample to the next: 2 leaves room for imaginary parts
    passes: np.ndarray  # rows of radix, first point, blocks, points between legs, first twiddle
    twiddles: np.ndarray  # rows of real and imaginary part
    places: np.ndarray  # where the passes leave each of the bins 0 to `points`
    untangling: np.ndarray  # a twiddle for each pair of mirrored bins


def factorise(points: int) -> list[int] | None:
    """The radix of each pass, or None if `points` has a prime factor above 7."""
    radices = []
    for radix in RADICES:
        while points % radix == 0:
            radices.append(radix)
            points //= radix
    return radices if points == 1 else None


def plan_fft(n_fft: int) -> FftPlan:
    spread = 1 + n_fft % 2
    points = n_fft * spread // 2
    radices = factorise(points)
    assert radices is not None

    levels, twiddles = [], np.empty(0, complex)
    places, digits, size = np.zeros(points + 1, np.int64), np.arange(points + 1), points
    for radix in radices:
        stride = size // radix
        levels.append((radix, stride, len(twiddles)))
        turns = np.outer(np.arange(stride), np.arange(1, radix)) / size
        twiddles = np.append(twiddles, np.exp(-2j * np.pi * turns))
        places += digits % radix * stride
        digits, size = digits // radix, stride

    passes = np.array(list(_depth_first(levels, 0, points)), np.int64).reshape(-1, 5)
    untangling = -1j * np.exp(-2j * np.pi * np.arange(points // 2 + 1) / n_fft)
    return FftPlan(points, spread, passes, _as_pairs(twiddles), places, _as_pairs(untangling))


def _depth_first(
    levels: list[tuple[int, int, int]], first: int, size: int
) -> Iterator[tuple[int, ...]]:
    """The passes over `size` points, ordered so that a block is finished while it is in cache."""
    for depth, (radix, stride, twiddle) in enumerate(levels):
        yield radix, first, size // (radix * stride), stride, twiddle
        if size > CACHED_POINTS:
            for start in range(first, first + size, stride):
                yield from _depth_first(levels[depth + 1 :], start, stride)
            return


def _as_pairs(values: np.ndarray) -> np.ndarray:
    return values.astype(np.complex64).view(np.float32).reshape(-1, 2)
