"""The numba backend. It splits a program into passes over memory, and each pass among threads.

A pass takes one group of rows at a time through all of its ops, while they are in the cache. A
group is either the rows of one clip, or one row of every clip. A new pass starts where an op needs
a row that is not in the group.

A pass consists of phases, which take one row at a time through their ops. Only the first op of a
phase may move values or read other rows, so the other ops work in place.
"""

import functools
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sed_aug.kernels.threads import run_in_threads, split_evenly
from sed_aug.primitives.fused import cpu_pass
from sed_aug.primitives.fused.cpu_ops import Tables
from sed_aug.primitives.fused.program import INTERPOLATING, OP, PLACEMENT, Mode, Opcode, Program

PHASE = np.dtype([("first", "i8"), ("end", "i8"), ("in_place", "i8")])  # a range of a pass's ops
_MOVES_VALUES = (Opcode.ROLL, *INTERPOLATING, Opcode.NOISE, Opcode.BLEND, Opcode.SPLICE)
_VALUES_FOR_A_THREAD = 1 << 19  # Fewer values take less time than a thread needs to start.


class Pass(NamedTuple):
    ops: np.ndarray  # their indices in the program
    phases: np.ndarray  # PHASE
    last_writing: int  # a phase, or -1
    next_op: int
    across_clips: bool


def run_program(program: Program, signal: Tensor) -> Tensor:
    """Return the result for a contiguous signal (B, rows, T) in float32 or float64."""
    result = torch.empty_like(signal)
    source, target = signal.numpy(), result.numpy()
    clips, rows, _ = source.shape
    tables = Tables(
        program.ops,
        np.ascontiguousarray(program.placements).view(PLACEMENT).reshape(-1, clips),
        np.asarray(program.numbers),
        np.asarray(program.gains),
        np.asarray(program.noise_powers),
        np.asarray(program.noise_starts),
        program.scale,
        statistics=np.empty((program.slots, clips, rows, 2)),
        levels=np.empty((program.slots, clips)),
        bands=program.bands,
    )
    threads = min(torch.get_num_threads(), source.size // _VALUES_FOR_A_THREAD)
    for each in plan_passes(program.ops.tobytes()):
        groups = rows if each.across_clips else clips
        work = functools.partial(cpu_pass.run_pass, tables, source, target, *each)
        if threads > 1:
            run_in_threads(functools.partial(_run_range, work), split_evenly(groups, threads))
        else:
            work(0, groups)
        source = source if each.last_writing < 0 else target
    return result


@functools.lru_cache(256)
def plan_passes(table: bytes) -> list[Pass]:
    """Plan for the ops in `table`, which are the same for most batches of a training run."""
    ops = np.frombuffer(table, OP)
    return [
        Pass(np.array(indices), *_plan_phases(ops[indices]), indices[-1] + 1, across_clips)
        for indices, across_clips in _group_ops(ops)
    ]


def _run_range(work: Callable[[int, int], None], groups: range) -> None:
    work(groups.start, groups.stop)


def _writes(ops: np.ndarray) -> bool:
    return bool((ops["code"] < Opcode.MEASURE).any())


def _group_ops(ops: np.ndarray) -> Iterator[tuple[list[int], bool]]:
    indices: list[int] = []
    across_clips: bool | None = None
    for index, (code, across_bands) in enumerate(ops[["code", "across_bands"]].tolist()):
        needs = None
        if code in (Opcode.BLEND, Opcode.SPLICE, Opcode.RESTYLE):
            needs = True
        elif code in (*INTERPOLATING, Opcode.REDUCE) or (code == Opcode.ROLL and across_bands):
            needs = False  # also for a window in time, whose taps serve all rows of a clip
        # Reading the signal again in its own order is faster than reading it across clips.
        only_read = code == Opcode.RESTYLE and not _writes(ops[indices])
        if only_read or (None not in (needs, across_clips) and needs != across_clips):
            yield indices, bool(across_clips)
            indices, across_clips = [], None
            if code == Opcode.REDUCE:  # It reads no rows, so the next pass is free to choose.
                yield [index], False
                continue
            needs = None if code == Opcode.RESTYLE else needs  # Its statistics are complete now.
        indices.append(index)
        across_clips = across_clips if needs is None else needs
    yield indices, bool(across_clips)


def _plan_phases(ops: np.ndarray) -> tuple[np.ndarray, int]:
    starts = np.isin(ops["code"], (*_MOVES_VALUES, Opcode.RESTYLE, Opcode.REDUCE))
    starts[0] = True
    starts[1:] |= ops["code"][:-1] == Opcode.REDUCE
    spans = list(pairwise([*np.flatnonzero(starts).tolist(), len(ops)]))
    moves = np.isin(ops["code"], _MOVES_VALUES)
    moves |= (ops["code"] == Opcode.RESTYLE) & (ops["mode"] == Mode.MOMENTS_IN_DB)
    writing = [number for number, (first, end) in enumerate(spans) if _writes(ops[first:end])]
    phases = np.array([(first, end, not moves[first]) for first, end in spans], PHASE)
    return phases, max(writing, default=-1)
