"""The tables that the kernels interpret. chain.cu declares the same records."""

from enum import IntEnum
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
from torch import Tensor

NO_SLOT = -1


class Code(IntEnum):
    ROLL = 0
    ERASE = 1
    WINDOW = 2
    GAIN = 3
    BLEND = 4
    RESTYLE = 5
    DROP = 6  # zeroes a weak label whose frames were active in `slot`, and not in the next
    MEASURE = 7  # a statistic of each row, into `slot`
    SETTLE = 8  # the rows' statistics in `slot`, into one level for each clip


class Mode(IntEnum):
    PLAIN = 0
    # of WINDOW and RESTYLE
    NON_NEGATIVE = 1
    # of BLEND, and of a WINDOW that keeps the events which it skips
    UNION = 2
    # of BLEND
    INTERSECTION = 3
    LOG_ENERGY = 4
    AMPLITUDE_ENERGY = 5
    # of RESTYLE, and of the MEASURE of its mean and deviation
    MOMENTS = 6
    MOMENTS_IN_DB = 7
    # of MEASURE and SETTLE
    QUIETEST = 8
    LEAST_POSITIVE = 9
    MEAN = 10
    ACTIVITY = 11
    # of BLEND and WINDOW
    LOG_VALUES = 12  # which may be -inf


class Role(IntEnum):
    """Bits that say what a stream is. Each op has those of the streams that it applies to."""

    SIGNAL = 1
    FRAME_LABELS = 2
    EMBEDDINGS = 4
    CLIP_LABELS = 8
    SCALE = 16
    SUMMED_UP = 32  # frame labels that have clip labels
    SUMMARY = 64  # those clip labels
    CLASS_MASKS = 128
    CLIP_EMBEDDINGS = 256


OP = np.dtype(
    [
        ("number", "f8"),  # the fill, eps, or nepers for each dB of a linear scale
        ("extent", "f8"),  # a map's grid or canvas, or the nepers for each dB of MOMENTS_IN_DB
        ("code", "i4"),
        ("mode", "i4"),
        ("roles", "i4"),
        ("across_bands", "i4"),  # a map of frequency, not of time
        ("draw", "i4"),  # the row of `draws`
        ("slot", "i4"),  # of `gains`, or of the statistics
        ("level", "i4"),  # the slot whose level replaces `number` as the fill
        ("lengthens", "i4"),  # for the last op of a blend, after which the clip may be longer
    ]
)
DRAW = np.dtype([("amount", "f4"), ("place", "f4"), ("partner", "i4"), ("chosen", "i4")])
# What an op does to one clip of one stream, in that stream's own positions.
PLACEMENT = np.dtype(
    [
        ("active", "i8"),
        ("length", "i8"),  # the signal's valid frames before the op
        ("valid", "i8"),  # the stream's
        ("first", "i8"),  # a roll's distance, or the start of a span or window
        ("second", "i8"),  # the span's end, or the window's width
    ]
)


class Program(NamedTuple):
    ops: np.ndarray  # OP
    draws: np.ndarray  # DRAW, (primitives, B)
    gains: np.ndarray  # float32 dB, (slots, B, F)
    slots: int  # of statistics


class Interpreter(Protocol):
    """A program, made ready for one batch."""

    keeps_events_in: ClassVar[tuple[type, ...]]  # the maps of time whose skipped events it keeps

    def lengths(self) -> Tensor:
        """(B,) int64: the signal's valid frames at the end."""

    def run(self, stream: Tensor, frames: int, role: int, summed_up: Any) -> tuple[Tensor, Any]:
        """The result of a contiguous stream, whose rows have `frames` values, and its statistics.

        A SUMMARY needs the statistics of the stream that it has `summed_up`.
        """
