"""One pass over the signal: all of its ops on each group of rows, with little copying.

Each row has two places in scratch memory. A phase reads the row wherever it is and writes it to a
place that is free, so rows that it leaves alone are not moved, and partners stay readable.
"""

from typing import Any

import numpy as np

from sed_aug.kernels.jit import inner, kernel
from sed_aug.kernels.simd import (
    LINE,
    TAPS,
    fence,
    pointer,
    prefetch,
    stream_line,
)
from sed_aug.primitives.fused import cpu_ops, cpu_rows
from sed_aug.primitives.fused.cpu_ops import ROW, Group
from sed_aug.primitives.fused.program import Mode, Opcode

_PAST_THE_CACHES = 8 << 20  # bytes of signal, from which on writing it to cache is a waste
_LONG_ROW = 16 << 10  # bytes, along which the processor fetches ahead by itself


@kernel
def run_pass(
    tables: Any,
    source: Any,
    target: Any,
    indices: Any,
    phases: Any,
    last_writing: int,
    next_op: int,
    across_clips: bool,
    first_group: int,
    end_group: int,
) -> None:
    """From `source` to `target`, (B, rows, T), which may be the same memory."""
    clips, rows, frames = source.shape
    count = clips if across_clips else rows
    row_bytes = frames * source.itemsize
    pitch = _round_up_to_line(row_bytes)
    window = np.empty(_widest_window(tables, indices, frames) + TAPS, source.dtype)
    weights, firsts = np.empty(TAPS * frames, source.dtype), np.empty(frames, np.int64)
    scratch = np.empty((2 * count + 2) * pitch + LINE, np.uint8)
    passing = _round_up_to_line(np.int64(scratch.ctypes.data))
    spare, places = pointer(passing + pitch, source), passing + 2 * pitch
    group = Group(np.empty(count, ROW), spare, _start(window), _start(firsts), _start(weights))
    to_source = np.int64(source.ctypes.data) - np.int64(target.ctypes.data)
    is_large = source.nbytes >= _PAST_THE_CACHES
    streams_out = is_large and to_source != 0 and last_writing >= 0
    # While the ops work in cache, each phase has memory fetch a part of the next group.
    fetches = is_large and last_writing >= 0 and (across_clips or len(phases) > 1)
    fetches &= row_bytes < _LONG_ROW
    portion = _round_up_to_line(pitch // len(phases)) if fetches else 0
    ahead = to_source + (rows * row_bytes if fetches and not across_clips else row_bytes)

    for number in range(first_group, end_group):
        for at, row in enumerate(group.rows):
            row.clip, row.number = (at, number) if across_clips else (number, at)
            row.home = np.int64(target.ctypes.data) + (row.clip * rows + row.number) * row_bytes
            row.source = row.phase_source = row.home + to_source
        for position, phase in enumerate(phases):
            first_op = indices[phase.first]
            if tables.ops[first_op].code == Opcode.REDUCE:
                if tables.placements[first_op, number].active:
                    cpu_ops.reduce_rows(tables, tables.ops[first_op], number)
                continue
            finishes = streams_out and position == last_writing
            _set_targets(
                group.rows, phase.in_place, position == last_writing and not finishes, places, pitch
            )
            for row in group.rows:
                if finishes and position == len(phases) - 1:
                    row.target = passing  # the same place for all rows, which stays in cache
                next_row = row.home + ahead
                if not finishes:
                    for offset in range(position * portion, (position + 1) * portion, LINE):
                        prefetch(next_row + offset)
                for index in indices[phase.first : phase.end]:
                    if tables.placements[index, row.clip].active:
                        _run_op(tables, group, tables.ops[index], tables.placements[index], row)
                if finishes:
                    valid = tables.placements[next_op, row.clip].valid
                    _stream_out(row.home, row.source, next_row, valid, source)
                    out, padding = _padding(row, to_source, valid, source)
                    _stream_out(out, padding, out + ahead, frames - valid, source)
            for row in group.rows:
                row.phase_source = row.source
        for row in group.rows[: 0 if streams_out or last_writing < 0 else count]:
            valid = tables.placements[next_op, row.clip].valid
            if row.source != row.home:
                cpu_rows.copy(pointer(row.home, source), pointer(row.source, source), valid)
            if to_source:
                out, padding = _padding(row, to_source, valid, source)
                cpu_rows.copy(pointer(out, source), pointer(padding, source), frames - valid)
    fence()
    # Only their addresses have been in use, which would not have kept them alive.
    scratch[0] = window[0] = weights[0] = firsts[0] = 0


@inner
def _round_up_to_line(size: int) -> int:
    return (size + LINE - 1) // LINE * LINE


@inner
def _padding(row: Any, to_source: int, valid: int, like: Any) -> Any:
    """The addresses of the row's padding in the result, and in the source."""
    return row.home + valid * like.itemsize, row.home + valid * like.itemsize + to_source


@inner
def _stream_out(out: int, values: int, fetched: int, count: int, like: Any) -> None:
    """Copies past the caches, which saves reading `out` first, and fetches as much meanwhile."""
    size = count * like.itemsize
    head = min(-out % LINE, size)
    tail = head + (size - head) // LINE * LINE
    cpu_rows.copy(pointer(out, like), pointer(values, like), head // like.itemsize)
    for offset in range(head, tail, LINE):
        stream_line(out + offset, values + offset)
        prefetch(fetched + offset)
    rest = (size - tail) // like.itemsize
    cpu_rows.copy(pointer(out + tail, like), pointer(values + tail, like), rest)


@inner
def _start(array: Any) -> Any:
    return pointer(array.ctypes.data, array)


@inner
def _widest_window(tables: Any, indices: Any, frames: int) -> int:
    for index in indices:
        if tables.ops[index].code == Opcode.WINDOW and not tables.ops[index].across_bands:
            for placement in tables.placements[index]:
                frames = max(frames, placement.second)
    return frames


@inner
def _set_targets(rows: Any, in_place: bool, goes_home: bool, places: int, pitch: int) -> None:
    homes_are_free = True
    for row in rows:
        homes_are_free &= row.source != row.home
    for at, row in enumerate(rows):
        one, other = places + at * pitch, places + (len(rows) + at) * pitch
        if goes_home and (in_place or homes_are_free):
            row.target = row.home
        elif in_place and (row.source == one or row.source == other):
            row.target = row.source
        else:
            row.target = other if row.source == one else one


@inner
def _run_op(tables: Any, group: Any, op: Any, placements: Any, row: Any) -> None:
    here = placements[row.clip]
    if op.across_bands and op.code != Opcode.ERASE:
        cpu_ops.band_map(tables, group, op, here, row)
    elif op.code == Opcode.ROLL or op.code == Opcode.ERASE:
        cpu_ops.roll_or_erase(tables, group, op, here, row)
    elif op.code <= Opcode.PINNED_WARP:
        cpu_ops.time_window(tables, group, op, here, row)
    elif op.code == Opcode.GAIN:
        cpu_ops.gain(tables, group, op, here, row)
    elif op.code == Opcode.RAMP:
        cpu_ops.ramp(tables, group, op, here, row)
    elif op.code == Opcode.NOISE:
        cpu_ops.add_noise(tables, group, op, here, row)
    elif op.code == Opcode.SPLICE:
        cpu_ops.splice(tables, group, here, row)
    elif op.code == Opcode.BLEND:
        cpu_ops.blend(tables, group, op, placements, row)
    elif op.code == Opcode.RESTYLE:
        cpu_ops.restyle(tables, group, op, here, row)
    else:
        cpu_ops.measure(tables, group, op, here, row)
    if op.mode == Mode.NON_NEGATIVE:
        cpu_rows.clip_negatives(pointer(row.target, group.spare), here.valid)
    if op.code != Opcode.MEASURE:
        row.source = row.target
