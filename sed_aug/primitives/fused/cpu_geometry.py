"""Where each op acts in each clip: the arithmetic of `axis_maps`, one clip at a time."""

from typing import Any

import numpy as np
from numpy import float32, int64

from sed_aug.kernels.jit import inner, kernel
from sed_aug.primitives.fused.program import PLACEMENT, Code

SILENT = -1
_CUBIC = -0.75


@kernel
def lengths_at_each_op(ops: Any, draws: Any, valid: Any) -> Any:
    """(ops + 1, B): the signal's valid frames before each op, and at the end."""
    lengths = np.empty((len(ops) + 1, len(valid)), int64)
    for clip in range(len(valid)):
        lengths[0, clip] = valid[clip]
    for index in range(len(ops)):
        for clip in range(len(valid)):
            draw, own = draws[ops[index].draw, clip], lengths[index, clip]
            grows = ops[index].lengthens and draw.chosen and own > 0
            lengths[index + 1, clip] = max(own, lengths[index, draw.partner]) if grows else own
    return lengths


@kernel
def placements(
    ops: Any, draws: Any, lengths: Any, role: int, signal_frames: int, frames: int, bands: int
) -> Any:
    placed = np.empty(lengths.shape, PLACEMENT)
    for index in range(len(lengths)):
        for clip in range(lengths.shape[1]):
            here, length = placed[index, clip], lengths[index, clip]
            here.length, here.valid = length, _rounded_up(length * frames, signal_frames)
            here.active = here.first = here.second = 0
            if index == len(ops):
                continue
            op = ops[index]
            draw = draws[op.draw, clip]
            pairs = op.code == Code.BLEND or op.code == Code.RESTYLE
            heard = length > 0 and not (pairs and lengths[index, draw.partner] == 0)
            if not (op.roles & role and draw.chosen and heard):
                continue
            here.active = 1
            # The signal's size and valid length along the map's axis, and this stream's size.
            axis = (bands, bands, bands) if op.across_bands else (signal_frames, length, frames)
            if op.code == Code.ROLL:
                here.first = _roll_distance(draw.amount, int64(op.extent), *axis)
            elif op.code == Code.ERASE:
                here.first, here.second = _span(draw.amount, draw.place, int64(op.extent), *axis)
            elif op.code == Code.WINDOW:
                here.first, here.second = _window(draw.amount, draw.place, op.extent, axis[1])
    return placed


@inner
def nearest_in_window(
    position: int, start: int, width: int, uncovers: bool, size: int, valid: int, frames: int
) -> int:
    middle = position * size + min((position + 1) * size, valid * frames)
    time = (2 * start + 1) * frames + (middle - frames) * (width - 1) // max(valid - 1, 1)
    if not uncovers:
        time = max(min(time, 2 * frames * valid - 1), 0)
    return time // (2 * size) if 0 <= time < 2 * frames * valid else SILENT


@inner
def destination_in_window(
    position: int, start: int, width: int, size: int, valid: int, frames: int
) -> int:
    onset = position * size
    first = min(_nearest(onset, frames), (2 * onset + size) // (2 * frames))
    end = min(max(_nearest(onset + size, frames), first + 1), valid)
    if max(first, start) >= min(end, start + width):
        return SILENT
    middle = max(onset, start * frames) + min(onset + size, min(valid, start + width) * frames)
    time = (middle - (2 * start + 1) * frames) * (valid - 1) // max(width - 1, 1) + frames
    return max(min(time // (2 * size), _rounded_up(valid * frames, size) - 1), 0)


@inner
def cubic_taps(position: int, width: int, valid: int, weights: Any) -> int:
    """Sets four `weights`, and returns the place in the window of the second one's source."""
    gaps = max(valid - 1, 1)
    below, remainder = divmod(position * (width - 1), gaps)
    fraction = remainder / gaps
    weights[0] = _CUBIC * fraction * (fraction - 1) ** 2
    weights[1] = ((_CUBIC + 2) * fraction - (_CUBIC + 3)) * fraction**2 + 1
    weights[2] = ((_CUBIC + 2) * (1 - fraction) - (_CUBIC + 3)) * (1 - fraction) ** 2 + 1
    weights[3] = _CUBIC * (1 - fraction) * fraction**2
    return below


@inner
def _roll_distance(shift: Any, grid: int, size: int, valid: int, frames: int) -> int:
    steps = int64(np.rint(shift * float32(valid) * float32(grid / size)))
    own_valid = _rounded_up(valid * frames, size)
    if frames % grid == 0 and valid * grid % size == 0:
        return steps * (frames // grid) % own_valid
    signal_distance = _nearest(steps * size, grid) % valid
    excess = own_valid * size - valid * frames
    return _nearest(2 * signal_distance * frames + excess, 2 * size) % own_valid


@inner
def _span(share: Any, place: Any, grid: int, size: int, valid: int, frames: int) -> Any:
    steps, own_valid = _rounded_up(valid * grid, size), _rounded_up(valid * frames, size)
    width = max(int64(np.rint(share * float32(steps))), int64(share > 0 and steps > 1))
    first = _placed(place, steps - width)
    start = own_valid if first == steps else _nearest(first * frames, grid)
    end = own_valid if first + width == steps else _nearest((first + width) * frames, grid)
    return min(max(start, 0), own_valid), min(max(end, 0), own_valid)


@inner
def _window(share: Any, place: Any, canvas_share: float, valid: int) -> Any:
    width = max(int(share * float32(valid)), 1)
    if canvas_share == np.inf:  # a stretch, which starts with the clip
        return 0, width
    canvas = max(int(float32(valid) * float32(canvas_share)), valid)
    width = min(width, canvas)
    return _placed(place, canvas - width) - (canvas - valid) // 2, width


@inner
def _placed(place: Any, room: int) -> int:
    return min(int(place * float32(room + 1)), room)


@inner
def _nearest(numerator: int, denominator: int) -> int:
    return (2 * numerator + denominator) // (2 * denominator)


@inner
def _rounded_up(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)
