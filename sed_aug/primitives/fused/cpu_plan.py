"""Splitting a program into passes over memory, and each pass into phases.

A pass takes one group of rows at a time through all of its ops while they are in cache. A group
is either one clip's rows, or one row of every clip. A new pass starts where an op needs a row
that the grouping does not have at hand.

A phase takes one row at a time through its ops. Only its first op may move values or look at
other rows, so the rest work in place.
"""

import functools
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from sed_aug.primitives.fused.program import OP, Code, Mode

PHASE = np.dtype([("first", "i8"), ("end", "i8"), ("in_place", "i8")])  # a range of a pass's ops
_STARTS_A_PHASE = (Code.ROLL, Code.WINDOW, Code.BLEND, Code.RESTYLE, Code.SETTLE)


class Pass(NamedTuple):
    ops: np.ndarray  # their places in the program
    phases: np.ndarray  # PHASE
    last_writing: int  # a phase, or -1
    next_op: int
    across_clips: bool


@functools.lru_cache(256)
def passes(table: bytes, role: int) -> list[Pass]:
    """For the ops in `table`, which are the same for most batches of a fit."""
    ops = np.frombuffer(table, OP)
    groups = list(_grouped(ops, role))
    next_ops = [indices[0] for indices, _ in groups[1:]] + [len(ops)]
    return [
        Pass(np.array(indices), *_phases(ops[indices]), next_op, across_clips)
        for (indices, across_clips), next_op in zip(groups, next_ops, strict=True)
    ]


def _writes(ops: np.ndarray) -> bool:
    return bool((ops["code"] < Code.MEASURE).any())


def _grouped(ops: np.ndarray, role: int) -> Iterator[tuple[list[int], bool]]:
    indices: list[int] = []
    across_clips: bool | None = None
    for index in np.flatnonzero(ops["roles"] & role).tolist():
        code, needs = ops[index]["code"], None
        if code in (Code.BLEND, Code.RESTYLE):
            needs = True
        elif code in (Code.WINDOW, Code.SETTLE) or (
            code == Code.ROLL and ops[index]["across_bands"]
        ):
            needs = False  # a window in time, because its taps serve all of a clip's rows
        # Reading a stream once more in its own order is faster than going across clips for that.
        only_read = code == Code.RESTYLE and not _writes(ops[indices])
        if only_read or (None not in (needs, across_clips) and needs != across_clips):
            yield indices, bool(across_clips)
            indices, across_clips = [], None
            if code == Code.SETTLE:  # reads no rows, and leaves the next pass free to choose
                yield [index], False
                continue
            needs = None if code == Code.RESTYLE else needs  # its statistics are complete now
        indices.append(index)
        across_clips = across_clips if needs is None else needs
    yield indices, bool(across_clips)


def _phases(ops: np.ndarray) -> tuple[np.ndarray, int]:
    starts = np.isin(ops["code"], _STARTS_A_PHASE)
    starts[0] = True
    starts[1:] |= ops["code"][:-1] == Code.SETTLE
    spans = list(pairwise([*np.flatnonzero(starts).tolist(), len(ops)]))
    moves = np.isin(ops["code"], (Code.ROLL, Code.WINDOW, Code.BLEND))
    moves |= (ops["code"] == Code.RESTYLE) & (ops["mode"] == Mode.MOMENTS_IN_DB)
    writing = [number for number, (first, end) in enumerate(spans) if _writes(ops[first:end])]
    phases = np.array([(first, end, not moves[first]) for first, end in spans], PHASE)
    return phases, max(writing, default=-1)
