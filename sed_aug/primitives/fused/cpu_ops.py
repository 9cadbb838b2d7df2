"""Each op, for the rows of one group."""

import math
from typing import Any, NamedTuple

import numpy as np

from sed_aug.kernels.jit import inner
from sed_aug.primitives.bands import SILENT_CLIP_LEVEL
from sed_aug.primitives.fused import cpu_rows as rows
from sed_aug.primitives.fused.cpu_geometry import cubic_taps, nearest_in_window
from sed_aug.primitives.fused.cpu_intrinsics import TAPS, advanced, as_value, pointer
from sed_aug.primitives.fused.program import NO_SLOT, Code, Mode
from sed_aug.scale import NEPERS_PER_DB


class Stream(NamedTuple):
    """The program, and its tables for one stream."""

    ops: np.ndarray
    draws: np.ndarray
    gains: np.ndarray
    placements: np.ndarray  # (ops + 1, B)
    scale: np.ndarray  # (B, 2)
    statistics: np.ndarray  # (slots, B, rows, 2)
    levels: np.ndarray  # (slots, B)
    signal_frames: int
    bands: int
    interpolates: bool


class Group(NamedTuple):
    """The rows in hand, one entry for each, and one thread's working memory."""

    clips: np.ndarray
    rows: np.ndarray
    sources: np.ndarray  # the address of the row's values before the op
    targets: np.ndarray  # where the op is to put them, or 0 if it leaves the row alone
    spare: np.ndarray  # values: long enough for any window, or two rows
    firsts: np.ndarray  # (T,) sources of a window in time
    weights: np.ndarray  # (T * TAPS,) their weights
    frames: int


@inner
def roll_or_erase(stream: Any, group: Any, index: int) -> None:
    op, like = stream.ops[index], group.spare
    for at in range(len(group.clips)):
        if not group.targets[at]:
            continue
        here = stream.placements[index, group.clips[at]]
        out, row = pointer(group.targets[at], like), pointer(group.sources[at], like)
        if op.code == Code.ROLL:
            rows.copy(advanced(out, here.first), row, here.valid - here.first)
            rows.copy(out, advanced(row, here.valid - here.first), here.first)
        else:
            if group.targets[at] != group.sources[at]:
                rows.copy(out, row, here.valid)
            silence = as_value(_fill(op, stream.levels, group.clips[at]), like)
            rows.fill(advanced(out, here.first), silence, here.second - here.first)


@inner
def time_window(stream: Any, group: Any, index: int) -> None:
    """For one clip's rows, which share their taps."""
    op, like, clip = stream.ops[index], group.spare, group.clips[0]
    here = stream.placements[index, clip]
    if not here.active:
        return
    start, width, valid = here.first, here.second, here.valid
    firsts = pointer(group.firsts.ctypes.data, group.firsts)
    weights, window = pointer(group.weights.ctypes.data, like), pointer(like.ctypes.data, like)
    axis = stream.signal_frames, here.length, group.frames
    for position in range(valid):
        if stream.interpolates:
            firsts[position] = cubic_taps(position, width, valid, advanced(weights, TAPS * position))
        else:
            firsts[position] = nearest_in_window(position, start, width, op.extent > 1, *axis)
    if stream.interpolates:
        rows.fill(window, as_value(_fill(op, stream.levels, clip), like), width + TAPS - 1)
    heard_from, heard_to = max(start, 0), min(start + width, valid)
    for at in range(len(group.clips)):
        out, row = pointer(group.targets[at], like), pointer(group.sources[at], like)
        if not stream.interpolates:
            rows.gather(out, row, firsts, valid)
            continue
        # With its silence and repeated ends written out, every output has four adjacent taps.
        heard = advanced(window, 1 + heard_from - start)
        rows.copy(heard, advanced(row, heard_from), heard_to - heard_from)
        window[0], window[width + 1], window[width + 2] = window[1], window[width], window[width]
        rows.interpolate(out, window, firsts, weights, valid)
        if op.mode == Mode.NON_NEGATIVE:
            rows.clip_negatives(out, valid)


@inner
def band_map(stream: Any, group: Any, index: int) -> None:
    """For one clip's rows."""
    op, like, clip, bands = stream.ops[index], group.spare, group.clips[0], stream.bands
    here = stream.placements[index, clip]
    if not here.active:
        return
    silent, w = pointer(like.ctypes.data, like), pointer(group.weights.ctypes.data, like)
    rows.fill(silent, as_value(_fill(op, stream.levels, clip), like), here.valid)
    for at in range(len(group.clips)):
        out, band = pointer(group.targets[at], like), at % bands
        plane = group.sources[at - band : at - band + bands]
        if op.code == Code.ROLL:
            rows.copy(out, pointer(plane[(band - here.first) % bands], like), here.valid)
        elif op.code == Code.ERASE:
            is_silent = here.first <= band < here.second
            if is_silent or group.targets[at] != plane[band]:
                rows.copy(out, silent if is_silent else pointer(plane[band], like), here.valid)
        else:
            below = cubic_taps(band, here.second, bands, w)
            taps = (
                _band(plane, here, below - 1, silent),
                _band(plane, here, below, silent),
                _band(plane, here, below + 1, silent),
                _band(plane, here, below + 2, silent),
            )
            rows.weighted_sum(out, taps, (w[0], w[1], w[2], w[3]), here.valid)
            if op.mode == Mode.NON_NEGATIVE:
                rows.clip_negatives(out, here.valid)


@inner
def gain(stream: Any, group: Any, index: int) -> None:
    op, like = stream.ops[index], group.spare
    for at in range(len(group.clips)):
        if group.targets[at]:
            clip = group.clips[at]
            db = stream.gains[op.slot, clip, group.rows[at] % stream.bands]
            factor = math.exp(db * op.number) if op.number else 1.0
            offset = 0.0 if op.number else db * stream.scale[clip, 0]
            valid = stream.placements[index, clip].valid
            _affine(group.targets[at], group.sources[at], like, 0.0, factor, offset, valid)


@inner
def blend(stream: Any, group: Any, index: int) -> None:
    """For one row of every clip."""
    op, like = stream.ops[index], group.spare
    for clip in range(len(group.clips)):
        if not group.targets[clip]:
            continue
        draw = stream.draws[op.draw, clip]
        partner, weight = draw.partner, as_value(draw.amount, like)
        out = pointer(group.targets[clip], like)
        own, other = pointer(group.sources[clip], like), pointer(group.sources[partner], like)
        own_valid, other_valid = stream.placements[index, clip].valid, stream.placements[index, partner].valid
        count = max(own_valid, other_valid)
        if own_valid != other_valid:
            extended = pointer(like.ctypes.data, like)
            short, valid = (clip, own_valid) if own_valid < count else (partner, other_valid)
            rows.copy(extended, pointer(group.sources[short], like), valid)
            silence = as_value(_fill(op, stream.levels, short), like)
            rows.fill(advanced(extended, valid), silence, count - valid)
            own, other = (extended, other) if own_valid < count else (own, extended)
        if op.mode == Mode.UNION:
            rows.union(out, own, other, count)
        elif op.mode == Mode.AMPLITUDE_ENERGY:
            rows.root_of_squares(out, own, other, weight, count)
        elif op.mode == Mode.LOG_ENERGY:
            to_logs = (
                *_to_weighted_log_power(stream.scale[clip], draw.amount, like),
                *_to_weighted_log_power(stream.scale[partner], 1 - draw.amount, like),
            )
            slope, offset = stream.scale[clip, 0], stream.scale[clip, 1]
            back = as_value(slope / NEPERS_PER_DB, like), as_value(offset, like)
            rows.log_of_sum(out, own, other, to_logs, back, count)
        else:
            rows.lerp(out, own, other, weight, count)


@inner
def restyle(stream: Any, group: Any, index: int) -> None:
    op, like, moments = stream.ops[index], group.spare, stream.statistics
    for at in range(len(group.clips)):
        if not group.targets[at]:
            continue
        clip, row, target, source = group.clips[at], group.rows[at], group.targets[at], group.sources[at]
        draw, valid = stream.draws[op.draw, clip], stream.placements[index, clip].valid
        mean, deviation = moments[op.slot, clip, row, 0], moments[op.slot, clip, row, 1]
        share = 1.0 - draw.amount
        new_mean = mean + (moments[op.slot, draw.partner, row, 0] - mean) * share
        ratio = 1 + (moments[op.slot, draw.partner, row, 1] / deviation - 1) * share
        if op.mode == Mode.MOMENTS_IN_DB:
            terms = as_value(mean, like), as_value(ratio, like), as_value(new_mean, like)
            rows.affine_of_logs(pointer(target, like), pointer(source, like), *terms, valid)
        else:
            _affine(target, source, like, mean, ratio, new_mean, valid)
        if op.mode == Mode.NON_NEGATIVE:
            rows.clip_negatives(pointer(target, like), valid)


@inner
def drop(stream: Any, group: Any, index: int) -> None:
    slot, like = stream.ops[index].slot, group.spare
    for at in range(len(group.clips)):
        if group.targets[at]:
            activity = stream.statistics[slot : slot + 2, group.clips[at], group.rows[at], 0]
            gone = activity[0] and not activity[1]
            pointer(group.targets[at], like)[0] = 0 if gone else pointer(group.sources[at], like)[0]


@inner
def measure(stream: Any, group: Any, index: int) -> None:
    op, like, statistics = stream.ops[index], group.spare, stream.statistics
    for at in range(len(group.clips)):
        clip = group.clips[at]
        here = stream.placements[index, clip]
        if not here.active:
            continue
        row, valid, second = pointer(group.sources[at], like), here.valid, 0.0
        if op.mode == Mode.QUIETEST:
            first = rows.lowest(row, as_value(np.sign(stream.scale[clip, 0]), like), valid)
        elif op.mode == Mode.ACTIVITY:
            first = as_value(rows.least_positive(row, valid) < np.inf, like)
        elif op.mode == Mode.LEAST_POSITIVE:
            first = rows.least_positive(row, valid)
        elif op.mode == Mode.MEAN:
            first = rows.total(row, valid)
        else:
            eps = op.number
            if op.mode == Mode.MOMENTS_IN_DB:  # kept in nepers
                floor, row = as_value(stream.levels[op.level, clip], like), pointer(like.ctypes.data, like)
                rows.logs(row, pointer(group.sources[at], like), floor, valid)
                eps *= op.extent**2
            first = rows.total(row, valid) / as_value(valid, like)
            second = math.sqrt(rows.squared_distance(row, first, valid) / max(valid - 1, 1) + eps)
        statistics[op.slot, clip, group.rows[at], 0] = first
        statistics[op.slot, clip, group.rows[at], 1] = second


@inner
def settle(stream: Any, group: Any, index: int) -> None:
    """For one clip's rows."""
    op, clip = stream.ops[index], group.clips[0]
    total, lowest = 0.0, np.inf
    for value in stream.statistics[op.slot, clip, :, 0]:
        total, lowest = total + value, min(lowest, value)
    if op.mode == Mode.MEAN:
        level = total / (len(group.rows) * max(stream.placements[index, clip].valid, 1))
    elif op.mode == Mode.QUIETEST:
        level = lowest * np.sign(stream.scale[clip, 0])
    else:
        level = lowest if lowest < np.inf else SILENT_CLIP_LEVEL
    stream.levels[op.slot, clip] = level


@inner
def _fill(op: Any, levels: Any, clip: int) -> float:
    return op.number if op.level == NO_SLOT else levels[op.level, clip]


@inner
def _band(plane: Any, window: Any, place: int, silent: Any) -> Any:
    band = window.first + min(max(place, 0), window.second - 1)
    return pointer(plane[band], silent) if 0 <= band < len(plane) else silent


@inner
def _affine(
    target: int, source: int, like: Any, centre: float, factor: float, offset: float, count: int
) -> None:
    terms = as_value(centre, like), as_value(factor, like), as_value(offset, like)
    if target == source:
        rows.affine_in_place(pointer(target, like), *terms, count)
    else:
        rows.affine(pointer(target, like), pointer(source, like), *terms, count)


@inner
def _to_weighted_log_power(scale: Any, weight: float, like: Any) -> Any:
    factor = NEPERS_PER_DB / scale[0]
    return as_value(factor, like), as_value(math.log(weight) - scale[1] * factor, like)
