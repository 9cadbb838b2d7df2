"""One pass over a stream: the ops in turn on each group of rows, with as little copying as can be.

Each row has two places in scratch memory. An op reads the row wherever it is and writes it to a
place that is free, so rows that an op leaves alone are not moved, and partners stay readable.
"""

from typing import Any

import numpy as np

from sed_aug.kernels.jit import inner, kernel
from sed_aug.primitives.fused import cpu_ops, cpu_rows
from sed_aug.primitives.fused.cpu_intrinsics import TAPS, advanced, pointer
from sed_aug.primitives.fused.cpu_ops import Group
from sed_aug.primitives.fused.program import Code, Mode

_LINE = 64  # bytes in a cache line, on which scratch rows start


@kernel
def run_pass(
    stream: Any,
    source: Any,
    target: Any,
    indices: Any,
    last_writing: int,
    next_op: int,
    across_clips: bool,
    first_group: int,
    end_group: int,
) -> None:
    """From `source` to `target`, (B, rows, T), which may be the same memory."""
    clips, rows, frames = source.shape
    count = clips if across_clips else rows
    group = _new_group(stream, indices, count, source)
    row_bytes = frames * source.itemsize
    pitch = -(-row_bytes // _LINE) * _LINE
    scratch = np.empty(2 * count * pitch + _LINE, np.uint8)
    scratch_start = -(-np.int64(scratch.ctypes.data) // _LINE) * _LINE
    origin, goal = np.int64(source.ctypes.data), np.int64(target.ctypes.data)
    homes = np.empty(count, np.int64)

    for number in range(first_group, end_group):
        for at in range(count):
            group.clips[at], group.rows[at] = (at, number) if across_clips else (number, at)
            offset = (group.clips[at] * rows + group.rows[at]) * row_bytes
            group.sources[at], homes[at] = origin + offset, goal + offset
        for index in indices:
            _aim(stream, group, index, index == last_writing, homes, scratch_start, pitch)
            _run_op(stream, group, index)
            for at in range(count):
                group.sources[at] = group.targets[at] or group.sources[at]
        if last_writing < 0:
            continue
        for at in range(count):
            valid = stream.placements[next_op, group.clips[at]].valid
            home = pointer(homes[at], source)
            if group.sources[at] != homes[at]:
                cpu_rows.copy(home, pointer(group.sources[at], source), valid)
            if origin != goal:
                padding = advanced(pointer(homes[at] - goal + origin, source), valid)
                cpu_rows.copy(advanced(home, valid), padding, frames - valid)
    scratch[0] = 0  # keeps it alive to here, since only its address is in use


@kernel
def _new_group(stream: Any, indices: Any, count: int, like: Any) -> Any:
    frames = widest = like.shape[2]
    for index in indices:
        if stream.ops[index].code == Code.WINDOW and not stream.ops[index].across_bands:
            for placement in stream.placements[index]:
                widest = max(widest, placement.second)
    tables = np.empty((4, count), np.int64)
    spare, weights = np.empty(widest + TAPS, like.dtype), np.empty(TAPS * frames, like.dtype)
    firsts = np.empty(frames, np.int64)
    return Group(tables[0], tables[1], tables[2], tables[3], spare, firsts, weights, frames)


@inner
def _aim(
    stream: Any, group: Any, index: int, is_last: bool, homes: Any, scratch: int, pitch: int
) -> None:
    """Sets the group's targets."""
    op = stream.ops[index]
    in_logs = op.mode == Mode.MOMENTS_IN_DB
    works_in_place = op.code == Code.ERASE or op.code == Code.GAIN or (op.code == Code.RESTYLE and not in_logs)
    homes_are_free = True
    for at in range(len(homes)):
        homes_are_free &= group.sources[at] != homes[at]
    for at in range(len(homes)):
        one, other = scratch + at * pitch, scratch + (len(homes) + at) * pitch
        source = group.sources[at]
        if op.code >= Code.MEASURE or not stream.placements[index, group.clips[at]].active:
            group.targets[at] = 0
        elif is_last and (works_in_place or homes_are_free):
            group.targets[at] = homes[at]
        elif works_in_place and (source == one or source == other):
            group.targets[at] = source
        else:
            group.targets[at] = other if source == one else one


@inner
def _run_op(stream: Any, group: Any, index: int) -> None:
    code = stream.ops[index].code
    if stream.ops[index].across_bands:
        cpu_ops.band_map(stream, group, index)
    elif code == Code.ROLL or code == Code.ERASE:
        cpu_ops.roll_or_erase(stream, group, index)
    elif code == Code.WINDOW:
        cpu_ops.time_window(stream, group, index)
    elif code == Code.GAIN:
        cpu_ops.gain(stream, group, index)
    elif code == Code.BLEND:
        cpu_ops.blend(stream, group, index)
    elif code == Code.RESTYLE:
        cpu_ops.restyle(stream, group, index)
    elif code == Code.DROP:
        cpu_ops.drop(stream, group, index)
    elif code == Code.MEASURE:
        cpu_ops.measure(stream, group, index)
    else:
        cpu_ops.settle(stream, group, index)
