"""From primitives to a program."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sed_aug.batch import Batch
from sed_aug.primitives.axis_maps import AxisMap, Erase, Roll, Stretch, Window
from sed_aug.primitives.bands import BandGain, BandRestyle
from sed_aug.primitives.base import Primitive
from sed_aug.primitives.blend import Blend
from sed_aug.primitives.fused.program import DRAW, NO_SLOT, OP, Code, Mode, Program, Role
from sed_aug.primitives.log_silence import may_be_log
from sed_aug.primitives.remap import Remap
from sed_aug.primitives.silence import Fill, silence_scale
from sed_aug.scale import Scale

_FRAME_STREAMS = Role.FRAME_LABELS | Role.EMBEDDINGS
_LABELS = Role.FRAME_LABELS | Role.CLIP_LABELS
_EMBEDDINGS = Role.EMBEDDINGS | Role.CLIP_EMBEDDINGS


def can_lower(step: Primitive) -> bool:
    """False for the primitives and maps that only torch can run, among them users' own."""
    if type(step) is Remap:
        maps = (axis_map for axis_map in (step.time, step.frequency) if axis_map is not None)
        return all(type(axis_map) in (Roll, Erase, Window, Stretch) for axis_map in maps)
    return type(step) in (BandGain, BandRestyle, Blend)


def lower(steps: Sequence[Primitive], batch: Batch) -> Program:
    writer = _Writer(batch)
    for step in steps:
        if isinstance(step, Remap):
            writer.remap(step)
        elif isinstance(step, Blend):
            writer.blend(step)
        elif isinstance(step, BandRestyle):
            writer.restyle(step)
        elif isinstance(step, BandGain):
            writer.gain(step)
    draws = np.stack([each.view(np.uint8) for each in writer.draws]).view(DRAW)
    gains = np.stack(writer.gains) if writer.gains else np.zeros((0, 1, 1), np.float32)
    return Program(np.array(writer.ops, OP), draws, gains, writer.slots)


def _single(axis_map: AxisMap) -> list[AxisMap]:
    """An op holds one span."""
    if isinstance(axis_map, Erase) and axis_map.width.ndim == 2:
        spans = zip(axis_map.width.unbind(1), axis_map.place.unbind(1), strict=True)
        return [Erase(width, place, axis_map.grid) for width, place in spans]
    return [axis_map]


def _nepers_per_db(scale: Scale | None) -> float:
    return scale.nepers_per_db if scale and scale.is_linear else 0.0


class _Writer:
    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self.scale = None if batch.scale is None else Scale.of(batch.scale)
        self.values_mode = Mode.LOG_VALUES if may_be_log(batch) else Mode.PLAIN
        self.ops: list[tuple[Any, ...]] = []
        self.draws: list[np.ndarray] = []
        self.gains: list[np.ndarray] = []
        self.slots = 0

    def remap(self, step: Remap) -> None:
        maps = [
            (each, across) for each, across in ((step.time, False), (step.frequency, True)) if each
        ]
        maps = [(part, across) for each, across in maps for part in _single(each)]
        windows = [across for each, across in maps if isinstance(each, Window)]
        never_negative = bool(windows) and self.scale is not None and not self.scale.is_log
        fill: dict[str, Any] = {}
        for axis_map, across_bands in maps:
            code, extent = self._draw_map(step, axis_map)
            if step.uncovers and not fill:
                fill = self._fill(step.fill)
            mode = self.values_mode if code == Code.WINDOW else Mode.PLAIN
            if never_negative and across_bands == windows[-1]:
                mode = Mode.NON_NEGATIVE
            self._op(code, mode=mode, extent=extent, across_bands=across_bands, **fill)
            if not across_bands:
                self._move_streams(code, extent)

    def gain(self, step: BandGain) -> None:
        self._draw(chosen=step.chosen)
        self._op(Code.GAIN, number=_nepers_per_db(step.scale(self.batch)), slot=len(self.gains))
        self.gains.append(step.db.numpy().astype(np.float32, copy=False))

    def blend(self, step: Blend) -> None:
        fill = {}
        if step.needs_fill(self.batch):
            self._draw_involved(step)
            fill = self._fill(step.fill)
        self._draw(chosen=step.chosen, amount=step.weights, partner=step.partners)
        mode = self.values_mode
        if step.energy and self.scale != "power":
            mode = Mode.AMPLITUDE_ENERGY if self.scale == "amplitude" else Mode.LOG_ENERGY
        self._op(Code.BLEND, mode=mode, **fill)
        self._op(Code.BLEND, _LABELS, Mode.UNION if step.union else Mode.PLAIN)
        self._op(Code.BLEND, Role.CLASS_MASKS, Mode.INTERSECTION)
        values = _EMBEDDINGS if step.energy else _EMBEDDINGS | Role.SCALE
        self._op(Code.BLEND, values, lengthens=True)

    def restyle(self, step: BandRestyle) -> None:
        self._draw_involved(step)
        nepers = _nepers_per_db(self.scale)
        level = self._level(Mode.LEAST_POSITIVE) if nepers else NO_SLOT
        mode = Mode.MOMENTS_IN_DB if nepers else Mode.MOMENTS
        common: dict[str, Any] = {"extent": nepers, "level": level, "slot": self._new_slot()}
        self._op(Code.MEASURE, mode=mode, number=step.eps, **common)
        self._draw(chosen=step.chosen, amount=step.weights, partner=step.partners)
        self._op(Code.RESTYLE, mode=Mode.NON_NEGATIVE if self.scale == "pcen" else mode, **common)

    def _draw_map(self, step: Remap, axis_map: AxisMap) -> tuple[Code, float]:
        if isinstance(axis_map, Roll):
            self._draw(chosen=step.chosen, amount=axis_map.shift)
            return Code.ROLL, axis_map.grid
        assert isinstance(axis_map, Erase | Window)
        self._draw(chosen=step.chosen, amount=axis_map.width, place=axis_map.place)
        if isinstance(axis_map, Erase):
            return Code.ERASE, axis_map.grid
        return Code.WINDOW, axis_map.canvas

    def _move_streams(self, code: Code, extent: float) -> None:
        if code == Code.ROLL:  # loses no frame, so no weak label either
            self._op(code, _FRAME_STREAMS, extent=extent)
            return
        self._op(code, Role.EMBEDDINGS, extent=extent)
        before, after = self._new_slot(), self._new_slot()
        self._op(Code.MEASURE, Role.SUMMED_UP, Mode.ACTIVITY, slot=before)
        self._op(code, Role.FRAME_LABELS, Mode.UNION, extent=extent)
        self._op(Code.MEASURE, Role.SUMMED_UP, Mode.ACTIVITY, slot=after)
        self._op(Code.DROP, Role.SUMMARY, slot=before)

    def _fill(self, fill: Fill) -> dict[str, Any]:
        if fill == "mean":
            return {"level": self._level(Mode.MEAN)}
        scale = silence_scale(self.batch, fill)
        if scale is not None and scale.is_log:
            return {"level": self._level(Mode.QUIETEST)}
        return {"number": fill or 0.0}

    def _level(self, mode: Mode) -> int:
        slot = self._new_slot()
        self._op(Code.MEASURE, mode=mode, slot=slot)
        self._op(Code.SETTLE, mode=mode, slot=slot)
        return slot

    def _new_slot(self) -> int:
        self.slots += 1
        return self.slots - 1

    def _draw(self, **columns: Any) -> None:
        self.draws.append(np.zeros(self.batch.clips, DRAW))
        for name, values in columns.items():
            self.draws[-1][name] = 0 if values is None else values.numpy()

    def _draw_involved(self, step: Blend | BandRestyle) -> None:
        """Statistics are needed of the chosen clips and of their partners."""
        self._draw(chosen=step.chosen)
        self.draws[-1]["chosen"][step.partners.numpy()[step.chosen.numpy()]] = True

    def _op(
        self,
        code: Code,
        roles: int = Role.SIGNAL,
        mode: Mode = Mode.PLAIN,
        *,
        number: float = 0.0,
        extent: float = 0.0,
        across_bands: bool = False,
        slot: int = NO_SLOT,
        level: int = NO_SLOT,
        lengthens: bool = False,
    ) -> None:
        draw = len(self.draws) - 1
        self.ops.append(
            (number, extent, code, mode, roles, across_bands, draw, slot, level, lengthens)
        )
