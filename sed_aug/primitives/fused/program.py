"""The tables that the kernels interpret, and how they are built. chain.cu has the same records."""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from sed_aug.batch import Batch
from sed_aug.primitives.arrays import Array, as_array, library, mark_in_rows, stack, to_float, where
from sed_aug.primitives.axis_maps import Erase, PinnedWarp, Roll, Slide, Stretch, Warp, Window
from sed_aug.primitives.base import PairedPrimitive, Primitive
from sed_aug.primitives.geometry import Placement
from sed_aug.primitives.levels import BandGain, BandRestyle, GainRamp, NoiseFloor
from sed_aug.primitives.mixing import Blend, Splice
from sed_aug.primitives.remap import EraseRectangles, Remap
from sed_aug.primitives.silence import Fill, may_be_log, silence_scale
from sed_aug.scale import Scale

NO_SLOT = -1


class Opcode(IntEnum):
    ROLL = 0
    ERASE = 1
    WINDOW = 2
    WARP = 3  # Its numbers are the source and the target.
    PINNED_WARP = 4
    GAIN = 5
    RAMP = 6  # Its numbers are the first and the last gain, the start, and the width.
    NOISE = 7  # Its number is the SNR. `first` and `second` give its loop's start and size.
    BLEND = 8  # Its number is the clip's own weight, as for RESTYLE.
    SPLICE = 9
    RESTYLE = 10
    MEASURE = 11  # writes a statistic of each row into `slot`
    REDUCE = 12  # reduces the rows' statistics in `slot` to one level for each clip


INTERPOLATING = Opcode.WINDOW, Opcode.WARP, Opcode.PINNED_WARP


class Mode(IntEnum):
    PLAIN = 0
    # of RESTYLE, and of the maps that interpolate
    NON_NEGATIVE = 1
    # of BLEND and of those maps, for values that may be -inf
    LOG_VALUES = 2
    # of BLEND and NOISE, and of the MEASURE of a clip's energy
    LOG_ENERGY = 3
    AMPLITUDE_ENERGY = 4
    # of RESTYLE, and of the MEASURE of its mean and standard deviation
    MOMENTS = 5
    MOMENTS_IN_DB = 6
    # of MEASURE and REDUCE
    QUIETEST = 7
    LEAST_POSITIVE = 8
    MEAN = 9
    TOTAL = 10  # the sum of the values, or in a REDUCE, of the rows' energies
    # of an ERASE in time, whose numbers are the first band and the end of the bands
    RECTANGLE = 11


OP = np.dtype(
    [
        ("number", "f8"),  # the fill, or eps
        ("nepers_per_db", "f8"),  # of a linear scale, and otherwise 0
        ("code", "i4"),
        ("mode", "i4"),
        ("across_bands", "i4"),  # true for a map of frequency
        ("draw", "i4"),  # the row of `gains`, or the first row of `numbers`
        ("slot", "i4"),  # of the statistics, or the row of `noise_starts`
        ("level", "i4"),  # the slot whose level replaces `number` as the fill
    ]
)
# What an op does to one clip.
PLACEMENT = np.dtype(
    [
        ("active", "i8"),
        ("valid", "i8"),  # the number of valid frames before the op
        ("partner", "i8"),
        ("first", "i8"),  # a roll's distance, or the start of a span or a window
        ("second", "i8"),  # a span's end, or a window's width
    ]
)
_PLACEMENT_FIELDS = len(PLACEMENT.descr)
_MAP_CODES = {
    Roll: Opcode.ROLL,
    Erase: Opcode.ERASE,
    **dict.fromkeys((Window, Stretch, Slide), Opcode.WINDOW),
    Warp: Opcode.WARP,
    PinnedWarp: Opcode.PINNED_WARP,
}


class Program(NamedTuple):
    ops: np.ndarray  # OP
    placements: Array  # int64 (ops + 1, B, 5): the fields of PLACEMENT, with the final lengths last
    numbers: Array  # float32 (draws, B)
    gains: Array  # float32 (draws, B, F), in decibels
    noise_powers: Array  # float32: all loops of noise, one after another
    noise_starts: Array  # int64 (draws, B, rows)
    scale: np.ndarray  # (B, 2): slopes and offsets. They are 0 without a scale, and NaN on a GPU.
    gpu_scale: dict[int, Tensor]  # the columns of `scale` that are on the signal's GPU
    slots: int  # of statistics
    bands: int


def can_fuse(step: Primitive) -> bool:
    """Return False for the primitives and maps that only torch can run, such as a user's own."""
    if type(step) is Remap:
        return all(each is None or type(each) in _MAP_CODES for each in (step.time, step.frequency))
    return type(step) in (
        EraseRectangles,
        BandGain,
        GainRamp,
        NoiseFloor,
        BandRestyle,
        Blend,
        Splice,
    )


def build_program(placements: Sequence[Placement], batch: Batch) -> Program:
    builder = _Builder(batch)
    for placement in placements:
        builder.add(placement)
    lengths = placements[-1].after.valid[:, 0]
    table = stack([*builder.placements, *[lengths] * _PLACEMENT_FIELDS], "int64")
    return Program(
        np.array(builder.ops, OP),
        table.reshape(-1, _PLACEMENT_FIELDS, batch.clips).swapaxes(1, 2),
        _stack(builder.numbers, "float32", axes=2),
        _stack(builder.gains, "float32", axes=3),
        _join(builder.noise_powers),
        _stack(builder.noise_starts, "int64", axes=3),
        *_scale_table(batch),
        builder.slots,
        batch.bands,
    )


def _stack(arrays: list[Array], dtype: str, axes: int) -> Array:
    return stack(arrays, dtype) if arrays else np.zeros((0,) * axes, dtype)


def _join(loops: list[Array]) -> Array:
    return to_float(library(loops[0]).concatenate(loops)) if loops else np.zeros(0, np.float32)


class _Builder:
    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self.scale = None if batch.scale is None else Scale.of(batch.scale)
        self.values_mode = Mode.LOG_VALUES if may_be_log(batch) else Mode.PLAIN
        self.ops: list[tuple[Any, ...]] = []
        self.placements: list[Array] = []
        self.numbers: list[Array] = []
        self.gains: list[Array] = []
        self.noise_powers: list[Array] = []
        self.noise_starts: list[Array] = []
        self.slots = 0

    def add(self, placement: Placement) -> None:
        step, active = placement.step, placement.active
        self.valid = placement.before.valid[:, 0]
        if isinstance(step, EraseRectangles):
            self._add_rectangles(step, placement)
        elif isinstance(step, Remap):
            self._add_remap(step, placement)
        elif isinstance(step, BandGain):
            nepers = _nepers_per_db(step.scale(self.batch))
            self._add_op(Opcode.GAIN, active, nepers_per_db=nepers, draw=len(self.gains))
            self.gains.append(as_array(step.db, active))
        elif isinstance(step, GainRamp):
            drawn = (as_array(each, active) for each in (*step.db.T, step.start, step.width))
            nepers = _nepers_per_db(self.batch.require_decibels("A gain"))
            self._add_op(Opcode.RAMP, active, nepers_per_db=nepers, draw=self._add_numbers(*drawn))
        elif isinstance(step, NoiseFloor):
            self._add_noise(step, active)
        elif isinstance(step, Splice) and (span := placement.time) is not None:
            edges = span.first[:, 0], span.second[:, 0]
            self._add_op(Opcode.SPLICE, active, *edges, partners=_read_partners(step, active))
        elif isinstance(step, Blend):
            self._add_blend(step, placement)
        elif isinstance(step, BandRestyle):
            self._add_restyle(step, active)

    def _add_remap(self, step: Remap, placement: Placement) -> None:
        maps = [each for each in (placement.time, placement.frequency) if each is not None]
        windows = [each for each in maps if each.map.interpolates]
        never_negative = self.scale is not None and not self.scale.is_log
        fill = self._add_fill(step.fill, placement.active) if step.adds_silence else {}
        for located in maps:
            code, mode = _MAP_CODES[type(located.map)], Mode.PLAIN
            if code >= Opcode.WINDOW:
                clamps = never_negative and any(located is each for each in windows[-1:])
                mode = Mode.NON_NEGATIVE if clamps else self.values_mode
            fields = {"mode": mode, "across_bands": located is placement.frequency, **fill}
            if code >= Opcode.WARP:  # It is a window on the whole clip, with other taps.
                fields["draw"] = self._add_numbers(located.first[:, 0], located.second[:, 0])
                located = located._replace(first=0 * located.axis.valid, second=located.axis.valid)
            for span in range(located.first.shape[1]):  # An Erase may have several.
                first, second = located.first[:, span], located.second[:, span]
                self._add_op(code, placement.active, first, second, **fields)

    def _add_rectangles(self, step: EraseRectangles, placement: Placement) -> None:
        active, time, bands = placement.active, placement.time, placement.frequency
        assert time is not None
        assert bands is not None
        fill = self._add_fill(step.fill, active)
        for span in range(time.first.shape[1]):
            draw = self._add_numbers(bands.first[:, span], bands.second[:, span])
            edges = time.first[:, span], time.second[:, span]
            self._add_op(Opcode.ERASE, active, *edges, mode=Mode.RECTANGLE, draw=draw, **fill)

    def _add_noise(self, step: NoiseFloor, active: Array) -> None:
        mode, slot, size = self._energy_mode(), self._new_slot(), len(step.powers)
        self._add_op(Opcode.MEASURE, active, mode=mode or Mode.TOTAL, slot=slot)
        self._add_op(Opcode.REDUCE, active, mode=Mode.TOTAL, slot=slot)
        loop = (0 * self.valid + each for each in (sum(map(len, self.noise_powers)), size))
        draw, row = self._add_numbers(as_array(step.snr_db, active)), len(self.noise_starts)
        self._add_op(Opcode.NOISE, active, *loop, mode=mode, draw=draw, slot=row, level=slot)
        self.noise_powers.append(as_array(step.powers, active))
        # With `level_channels`, the signal has fewer channels than the draw.
        starts = as_array(step.starts, active).reshape(len(active), -1)
        self.noise_starts.append(starts[:, : self.batch.channels * self.batch.bands] % size)

    def _energy_mode(self) -> Mode:
        if self.scale == "power":
            return Mode.PLAIN
        return Mode.AMPLITUDE_ENERGY if self.scale == "amplitude" else Mode.LOG_ENERGY

    def _add_numbers(self, *rows: Array) -> int:
        self.numbers += rows
        return len(self.numbers) - len(rows)

    def _add_blend(self, step: Blend, placement: Placement) -> None:
        active, fill = placement.active, {}
        partners = _read_partners(step, active)
        if step.needs_fill(self.batch, placement):
            fill = self._add_fill(step.fill, _with_partners(active, partners))
        mode = self._energy_mode() if step.energy else self.values_mode
        draw = self._add_numbers(as_array(step.weights, active))
        self._add_op(Opcode.BLEND, active, partners=partners, mode=mode, draw=draw, **fill)

    def _add_restyle(self, step: BandRestyle, active: Array) -> None:
        partners, nepers = _read_partners(step, active), _nepers_per_db(self.scale)
        involved = _with_partners(active, partners)
        level = self._add_level(Mode.LEAST_POSITIVE, involved) if nepers else NO_SLOT
        mode = Mode.MOMENTS_IN_DB if nepers else Mode.MOMENTS
        fields: dict[str, Any] = {"nepers_per_db": nepers, "level": level, "slot": self._new_slot()}
        self._add_op(Opcode.MEASURE, involved, mode=mode, number=step.eps, **fields)
        mode = Mode.NON_NEGATIVE if self.scale == "pcen" else mode
        draw = self._add_numbers(as_array(step.weights, active))
        self._add_op(Opcode.RESTYLE, active, partners=partners, mode=mode, draw=draw, **fields)

    def _add_fill(self, fill: Fill, active: Array) -> dict[str, Any]:
        """Add the ops that measure the fill, and return the fields of an op that uses it."""
        if fill == "mean":
            return {"level": self._add_level(Mode.MEAN, active)}
        scale = silence_scale(self.batch, fill)
        if scale is not None and scale.is_log:
            return {"level": self._add_level(Mode.QUIETEST, active)}
        return {"number": fill or 0.0}

    def _add_level(self, mode: Mode, active: Array) -> int:
        slot = self._new_slot()
        self._add_op(Opcode.MEASURE, active, mode=mode, slot=slot)
        self._add_op(Opcode.REDUCE, active, mode=mode, slot=slot)
        return slot

    def _new_slot(self) -> int:
        self.slots += 1
        return self.slots - 1

    def _add_op(
        self,
        code: Opcode,
        active: Array,
        first: Array = None,
        second: Array = None,
        *,
        partners: Array = None,
        mode: Mode = Mode.PLAIN,
        number: float = 0.0,
        nepers_per_db: float = 0.0,
        across_bands: bool = False,
        draw: int = 0,
        slot: int = NO_SLOT,
        level: int = NO_SLOT,
    ) -> None:
        self.ops.append((number, nepers_per_db, code, mode, across_bands, draw, slot, level))
        fields = active, self.valid, partners, first, second
        # A field that the op does not read may hold anything.
        self.placements += [self.valid if each is None else each for each in fields]


def _read_partners(step: PairedPrimitive, like: Array) -> Array:
    """Partners that are on a GPU have not been checked, and the kernels use them as indices."""
    return as_array(step.partners if step.partners.is_cpu else step.partners % len(like), like)


def _with_partners(active: Array, partners: Array) -> Array:
    """Return (B,): the active clips and their partners, whose statistics are needed too."""
    return active | mark_in_rows(where(active, partners, len(active))[None], len(active))[0]


def _nepers_per_db(scale: Scale | None) -> float:
    return scale.nepers_per_db if scale and scale.is_linear else 0.0


def _scale_table(batch: Batch) -> tuple[np.ndarray, dict[int, Tensor]]:
    table, on_gpu = np.full((batch.clips, 2), float(batch.scale is not None)), {}
    if isinstance(batch.scale, Scale):
        for column, values in enumerate((batch.scale.slope, batch.scale.offset)):
            if not isinstance(values, Tensor):
                table[:, column] = values
            elif values.is_cpu or batch.signal.is_cpu:
                table[:, column] = values.detach().cpu().double().numpy()
            else:
                table[:, column], on_gpu[column] = np.nan, values.detach()
    return table, on_gpu
