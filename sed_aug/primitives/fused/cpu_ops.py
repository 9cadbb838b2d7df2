"""What each op does to one row of a group."""

import math
from typing import Any, NamedTuple

import numpy as np

from sed_aug.kernels.jit import inner
from sed_aug.kernels.simd import SMALLEST_NORMAL, TAPS, as_value, offset_pointer, pointer
from sed_aug.primitives.axis_maps import CUBIC
from sed_aug.primitives.fused import cpu_rows as rows
from sed_aug.primitives.fused.program import NO_SLOT, Mode, Opcode
from sed_aug.primitives.levels import SILENT_CLIP_LEVEL
from sed_aug.scale import NEPERS_PER_DB


class Tables(NamedTuple):
    """The program, and the statistics that its ops pass on to each other."""

    ops: np.ndarray
    placements: np.ndarray  # (ops + 1, B)
    numbers: np.ndarray
    gains: np.ndarray
    noise_powers: np.ndarray
    noise_starts: np.ndarray
    scale: np.ndarray  # (B, 2)
    statistics: np.ndarray  # (slots, B, rows, 2)
    levels: np.ndarray  # (slots, B)
    bands: int


ROW = np.dtype(
    [
        ("clip", "i8"),
        ("number", "i8"),  # among its clip's rows
        ("source", "i8"),  # the address of its values before the op
        ("phase_source", "i8"),  # and before the phase, which is what other rows read
        ("target", "i8"),  # where an op is to put them
        ("home", "i8"),  # where they belong in the result
    ]
)


class Group(NamedTuple):
    """The rows in hand, and one thread's working memory."""

    rows: np.ndarray  # ROW
    spare: Any  # a pointer to room for a row
    window: Any  # to what a map keeps from row to row: a window in time, or a silent band
    firsts: Any  # to (T,) sources of a window in time
    weights: Any  # to (T, TAPS) weights


@inner
def roll_or_erase(tables: Any, group: Any, op: Any, here: Any, row: Any) -> None:
    out, values = pointer(row.target, group.spare), pointer(row.source, group.spare)
    if op.code == Opcode.ROLL:
        rows.copy(offset_pointer(out, here.first), values, here.valid - here.first)
        rows.copy(out, offset_pointer(values, here.valid - here.first), here.first)
        return
    if row.target != row.source:
        rows.copy(out, values, here.valid)
    silence = _fill(op, tables.levels, row.clip, out)
    first, end, low, high = here.first, here.second, 0, tables.bands
    if op.across_bands:
        first, end, low, high = 0, here.valid, first, end
    elif op.mode == Mode.RECTANGLE:
        low, high = (
            int(tables.numbers[op.draw, row.clip]),
            int(tables.numbers[op.draw + 1, row.clip]),
        )
    if low <= row.number % tables.bands < high:
        rows.fill(offset_pointer(out, first), silence, end - first)


@inner
def time_window(tables: Any, group: Any, op: Any, here: Any, row: Any) -> None:
    """In a group of one clip's rows, which share their taps."""
    window, start, width, valid = group.window, here.first, here.second, here.valid
    out, values = pointer(row.target, window), pointer(row.source, window)
    if row.number == 0:
        for time in range(valid):
            weights = offset_pointer(group.weights, TAPS * time)
            group.firsts[time] = _taps(tables, op, row.clip, time, width, valid, weights)
        rows.fill(window, _fill(op, tables.levels, row.clip, out), width + TAPS - 1)
    # With its silence and repeated ends written out, every output has four adjacent taps.
    audible, end = max(start, 0), min(start + width, valid)
    rows.copy(
        offset_pointer(window, 1 + audible - start), offset_pointer(values, audible), end - audible
    )
    window[0], window[width + 1], window[width + 2] = window[1], window[width], window[width]
    rows.interpolate(out, window, group.firsts, group.weights, valid)
    if _met_silence(op, out, valid):
        for time in range(valid):
            taps, weights = (
                offset_pointer(window, group.firsts[time]),
                offset_pointer(group.weights, TAPS * time),
            )
            _mend(offset_pointer(out, time), taps[1], taps[2], weights, tables.scale[row.clip, 0])


@inner
def band_map(tables: Any, group: Any, op: Any, here: Any, row: Any) -> None:
    """A roll or a window, in a group of one clip's rows."""
    silent, band = group.window, row.number % tables.bands
    out, bands = pointer(row.target, silent), group.rows[row.number - band :][: tables.bands]
    if row.number == 0:
        rows.fill(silent, _fill(op, tables.levels, row.clip, out), here.valid)
    if op.code == Opcode.ROLL:
        rows.copy(
            out, pointer(bands[(band - here.first) % tables.bands].phase_source, out), here.valid
        )
    else:
        w = group.weights
        below = _taps(tables, op, row.clip, band, here.second, tables.bands, w)
        taps = (
            _band(bands, here, below - 1, silent),
            _band(bands, here, below, silent),
            _band(bands, here, below + 1, silent),
            _band(bands, here, below + 2, silent),
        )
        rows.weighted_sum(out, taps, (w[0], w[1], w[2], w[3]), here.valid)
        if _met_silence(op, out, here.valid):
            for time in range(here.valid):
                _mend(
                    offset_pointer(out, time),
                    taps[1][time],
                    taps[2][time],
                    w,
                    tables.scale[row.clip, 0],
                )


@inner
def gain(tables: Any, group: Any, op: Any, here: Any, row: Any) -> None:
    db = tables.gains[op.draw, row.clip, row.number % tables.bands]
    factor = math.exp(db * op.nepers_per_db) if op.nepers_per_db else 1.0
    offset = 0.0 if op.nepers_per_db else db * tables.scale[row.clip, 0]
    _affine(row, group.spare, 0.0, factor, offset, here.valid)


@inner
def ramp(tables: Any, group: Any, op: Any, here: Any, row: Any) -> None:
    drawn, gains = tables.numbers[op.draw : op.draw + 4, row.clip], group.spare
    per_db, width = op.nepers_per_db or tables.scale[row.clip, 0], max(np.float64(drawn[3]), 1e-9)
    ends = as_value(drawn[0] * per_db, gains), as_value(drawn[1] * per_db, gains)
    start = as_value(np.float64(drawn[2]) * here.valid - 0.5, gains)
    rows.ramp(gains, ends, start, as_value(1 / (width * here.valid), gains), here.valid)
    rows.apply_gains(gains, pointer(row.source, gains), op.nepers_per_db != 0, here.valid)
    rows.copy(pointer(row.target, gains), gains, here.valid)


@inner
def add_noise(tables: Any, group: Any, op: Any, here: Any, row: Any) -> None:
    noise, valid = group.spare, here.valid
    out, values = pointer(row.target, noise), pointer(row.source, noise)
    loop = offset_pointer(pointer(tables.noise_powers.ctypes.data, tables.noise_powers), here.first)
    done, start = 0, tables.noise_starts[op.slot, row.clip, row.number]
    while done < valid:
        count = min(valid - done, here.second - start)
        rows.copy(offset_pointer(noise, done), offset_pointer(loop, start), count)
        done, start = done + count, 0
    power = tables.levels[op.level, row.clip] / (valid * tables.statistics.shape[2])
    power *= math.exp(tables.numbers[op.draw, row.clip] * -NEPERS_PER_DB)
    if op.mode == Mode.LOG_ENERGY:
        rows.logs(out, noise, as_value(SMALLEST_NORMAL, out), valid)
        own, back = (
            _to_weighted_log_power(tables.scale[row.clip], 1.0, out),
            _from_log_power(tables.scale[row.clip], out),
        )
        to_logs = (*own, as_value(1, out), as_value(math.log(power), out))
        rows.log_of_sum(noise, values, out, to_logs, back, valid)
        rows.copy(out, noise, valid)
    else:
        rows.add_powers(out, values, noise, as_value(power, out), op.mode != Mode.PLAIN, valid)


@inner
def splice(tables: Any, group: Any, here: Any, row: Any) -> None:
    """In a group of one row of every clip."""
    out, other = pointer(row.target, group.spare), group.rows[here.partner].phase_source
    rows.copy(out, pointer(row.source, out), here.valid)
    span = offset_pointer(out, here.first), offset_pointer(pointer(other, out), here.first)
    own, partner = tables.scale[row.clip], tables.scale[here.partner]
    if own[0] == partner[0] and own[1] == partner[1]:
        rows.copy(*span, here.second - here.first)
    else:
        terms = as_value(partner[1], out), as_value(own[0] / partner[0], out), as_value(own[1], out)
        rows.affine(*span, *terms, here.second - here.first)


@inner
def blend(tables: Any, group: Any, op: Any, placements: Any, row: Any) -> None:
    """In a group of one row of every clip."""
    spare, clip, partner = group.spare, row.clip, placements[row.clip].partner
    weight = tables.numbers[op.draw, clip]
    out, own = pointer(row.target, spare), pointer(row.source, spare)
    other = pointer(group.rows[partner].phase_source, spare)
    count = max(placements[clip].valid, placements[partner].valid)
    short = clip if placements[clip].valid < count else partner
    valid = placements[short].valid
    if valid < count:
        rows.copy(spare, own if short == clip else other, valid)
        rows.fill(
            offset_pointer(spare, valid), _fill(op, tables.levels, short, spare), count - valid
        )
        own, other = (spare, other) if short == clip else (own, spare)
    if op.mode == Mode.AMPLITUDE_ENERGY:
        rows.root_of_squares(out, own, other, as_value(weight, out), count)
    elif op.mode == Mode.LOG_ENERGY:
        to_logs = (
            *_to_weighted_log_power(tables.scale[clip], weight, out),
            *_to_weighted_log_power(tables.scale[partner], 1 - weight, out),
        )
        rows.log_of_sum(out, own, other, to_logs, _from_log_power(tables.scale[clip], out), count)
    elif op.mode == Mode.LOG_VALUES:
        gains = (
            as_value(_attenuation(weight, tables.scale[clip, 0]), out),
            as_value(_attenuation(1 - weight, tables.scale[partner, 0]), out),
        )
        rows.lerp_logs(out, own, other, as_value(weight, out), gains, count)
    else:
        rows.lerp(out, own, other, as_value(weight, out), count)


@inner
def restyle(tables: Any, group: Any, op: Any, here: Any, row: Any) -> None:
    spare, weight = group.spare, tables.numbers[op.draw, row.clip]
    own = tables.statistics[op.slot, row.clip, row.number]
    other = tables.statistics[op.slot, here.partner, row.number]
    fraction, mean, ratio = 1.0 - weight, own[0], 1.0
    if own[1] != 0 and other[1] != 0:  # neither band is all silence
        mean, ratio = (
            own[0] + (other[0] - own[0]) * fraction,
            1 + (other[1] / own[1] - 1) * fraction,
        )
    if op.mode != Mode.MOMENTS_IN_DB:
        _affine(row, spare, own[0], ratio, mean, here.valid)
        return
    values = pointer(row.source, spare)
    rows.logs(spare, values, _fill(op, tables.levels, row.clip, spare), here.valid)
    terms = as_value(own[0], spare), as_value(ratio, spare), as_value(mean, spare)
    rows.exp_of_affine(pointer(row.target, spare), spare, values, *terms, here.valid)


@inner
def measure(tables: Any, group: Any, op: Any, here: Any, row: Any) -> None:
    values, valid = pointer(row.source, group.spare), here.valid
    result = tables.statistics[op.slot, row.clip, row.number]
    if op.mode == Mode.QUIETEST:
        result[0] = rows.lowest(values, as_value(np.sign(tables.scale[row.clip, 0]), values), valid)
    elif op.mode == Mode.LEAST_POSITIVE:
        result[0] = rows.least_positive(values, valid)
    elif op.mode == Mode.TOTAL:
        result[0] = rows.total(values, valid)
    elif op.mode == Mode.AMPLITUDE_ENERGY:
        mean, squares = rows.moments(values, valid)
        result[0] = squares + np.float64(mean) ** 2 * valid
    elif op.mode == Mode.LOG_ENERGY:  # The loudest value is taken out, so that nothing overflows.
        slope, offset = tables.scale[row.clip, 0], tables.scale[row.clip, 1]
        sign, factor = as_value(-np.sign(slope), values), NEPERS_PER_DB / slope
        loudest = rows.lowest(values, sign, valid) * sign
        total = rows.total_of_exps(values, loudest, as_value(factor, values), valid)
        result[0] = total * math.exp((loudest - offset) * factor) if math.isfinite(loudest) else 0
    elif op.mode == Mode.MEAN:
        result[0], result[1] = rows.total(values, valid), valid
        if not math.isfinite(result[0]):
            audible = rows.without_silence(group.spare, values, valid)
            result[0], result[1] = rows.total(group.spare, audible), audible
    else:
        eps, zero = op.number, as_value(0, values)
        if op.mode == Mode.MOMENTS_IN_DB:  # kept in nepers
            rows.logs(group.spare, values, _fill(op, tables.levels, row.clip, values), valid)
            values, eps = group.spare, eps * op.nepers_per_db**2
        result[0], squares = rows.moments(values, valid)
        if not math.isfinite(result[0]):
            valid = rows.without_silence(group.spare, values, valid)
            result[0], squares = rows.moments(group.spare, valid) if valid else (zero, zero)
        result[1] = math.sqrt(squares / max(valid - 1, 1) + eps) if valid else 0


@inner
def reduce_rows(tables: Any, op: Any, clip: int) -> None:
    of_rows, total, count, lowest = tables.statistics[op.slot, clip], 0.0, 0.0, np.inf
    for number in range(len(of_rows)):
        total, count = total + of_rows[number, 0], count + of_rows[number, 1]
        lowest = min(lowest, of_rows[number, 0])
    if op.mode == Mode.MEAN:
        level = total / count if count else _attenuation(0.0, tables.scale[clip, 0])
    elif op.mode == Mode.TOTAL:
        level = total
    elif op.mode == Mode.QUIETEST:
        level = lowest * np.sign(tables.scale[clip, 0])
    else:
        level = lowest if lowest < np.inf else SILENT_CLIP_LEVEL
    tables.levels[op.slot, clip] = level


@inner
def _fill(op: Any, levels: Any, clip: int, like: Any) -> Any:
    return as_value(op.number if op.level == NO_SLOT else levels[op.level, clip], like)


@inner
def _taps(
    tables: Any, op: Any, clip: int, position: int, width: int, valid: int, weights: Any
) -> int:
    """Set four `weights`, and return the position in the window that the second one reads."""
    if op.code != Opcode.WINDOW:
        source = np.float64(tables.numbers[op.draw, clip])
        target = min(max(np.float64(tables.numbers[op.draw + 1, clip]), 1e-6), 1 - 1e-6)
        margin = 0.5 if op.code == Opcode.WARP else 0.0
        time, length = position + margin, valid - 1 + 2 * margin
        after = length - (length - time) * ((1 - source) / (1 - target))
        time = (time * (source / target) if time < target * length else after) - margin
        time = min(time, valid - 1.0) if time > 0 else 0.0
        weights[0], weights[1], weights[2], weights[3] = 0, 1 - time % 1, time % 1, 0
        return int(time)
    gaps = max(valid - 1, 1)
    below, remainder = divmod(position * (width - 1), gaps)
    fraction = remainder / gaps
    weights[0] = CUBIC * fraction * (fraction - 1) ** 2
    weights[1] = ((CUBIC + 2) * fraction - (CUBIC + 3)) * fraction**2 + 1
    weights[2] = ((CUBIC + 2) * (1 - fraction) - (CUBIC + 3)) * (1 - fraction) ** 2 + 1
    weights[3] = CUBIC * (1 - fraction) * fraction**2
    return below


@inner
def _attenuation(weight: float, slope: float) -> float:
    if weight > 0:
        return math.log(weight) * slope / NEPERS_PER_DB
    return np.inf if slope < 0 else -np.inf


@inner
def _met_silence(op: Any, out: Any, count: int) -> bool:
    return op.mode == Mode.LOG_VALUES and not math.isfinite(rows.total(out, count))


@inner
def _mend(out: Any, below: Any, above: Any, weights: Any, slope: float) -> None:
    """Where a silent tap has spoilt `out[0]`, puts a blend of the two middle taps there."""
    if math.isfinite(out[0]):
        return
    weight = weights[1] / (weights[1] + weights[2])
    if math.isinf(below):
        out[0] = above + _attenuation(1 - weight, slope)
    elif math.isinf(above):
        out[0] = below + _attenuation(weight, slope)
    else:
        out[0] = above + (below - above) * weight


@inner
def _band(bands: Any, window: Any, place: int, silent: Any) -> Any:
    band = window.first + min(max(place, 0), window.second - 1)
    return pointer(bands[band].phase_source, silent) if 0 <= band < len(bands) else silent


@inner
def _affine(row: Any, like: Any, centre: float, factor: float, offset: float, count: int) -> None:
    terms = as_value(centre, like), as_value(factor, like), as_value(offset, like)
    if row.target == row.source:
        rows.affine_in_place(pointer(row.target, like), *terms, count)
    else:
        rows.affine(pointer(row.target, like), pointer(row.source, like), *terms, count)


@inner
def _to_weighted_log_power(scale: Any, weight: float, like: Any) -> Any:
    factor = NEPERS_PER_DB / scale[0]
    return as_value(factor, like), as_value(math.log(weight) - scale[1] * factor, like)


@inner
def _from_log_power(scale: Any, like: Any) -> Any:
    return as_value(scale[0] / NEPERS_PER_DB, like), as_value(scale[1], like)
