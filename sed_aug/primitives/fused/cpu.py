"""The numba back end: runs the passes of a program, and splits each among threads."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from sed_aug.batch import Batch
from sed_aug.kernels.threads import run_in_threads, split_evenly
from sed_aug.primitives.axis_maps import Window
from sed_aug.primitives.fused import cpu_geometry, cpu_pass
from sed_aug.primitives.fused.cpu_ops import Stream
from sed_aug.primitives.fused.cpu_plan import passes
from sed_aug.primitives.fused.program import Program, Role
from sed_aug.primitives.fused.streams import scale_table

_VALUES_FOR_A_THREAD = 1 << 19  # fewer are done sooner than a thread starts


class CpuInterpreter:
    keeps_events_in: ClassVar[tuple[type, ...]] = (Window,)

    def __init__(self, program: Program, batch: Batch) -> None:
        self.program, self.frames, self.bands = program, batch.frames, batch.bands
        self.scale = scale_table(batch)
        valid = np.full(batch.clips, self.frames, np.int64)
        if batch.lengths is not None:
            valid[:] = batch.lengths.numpy()
        self._lengths = cpu_geometry.lengths_at_each_op(program.ops, program.draws, valid)

    def lengths(self) -> Tensor:
        return torch.from_numpy(self._lengths[-1].copy())

    def run(self, stream: Tensor, frames: int, role: int, summed_up: Any) -> tuple[Tensor, Any]:
        ops, draws, gains, slots = self.program
        result = torch.empty_like(stream)
        shape = draws.shape[1], -1, frames
        source, target = stream.numpy().reshape(shape), result.numpy().reshape(shape)
        clips, rows, _ = source.shape
        statistics = np.empty((slots, clips, rows, 2)) if summed_up is None else summed_up
        sizes = self.frames, frames, self.bands
        placements = cpu_geometry.placements(ops, draws, self._lengths, int(role), *sizes)
        tables = Stream(
            *(ops, draws, gains, placements, self.scale, statistics, np.empty((slots, clips))),
            *(self.frames, self.bands, role == Role.SIGNAL),
        )
        threads = min(torch.get_num_threads(), source.size // _VALUES_FOR_A_THREAD)
        for each in passes(ops.tobytes(), role):
            groups = rows if each.across_clips else clips
            work = functools.partial(cpu_pass.run_pass, tables, source, target, *each)
            if threads > 1:
                run_in_threads(functools.partial(_on_range, work), split_evenly(groups, threads))
            else:
                work(0, groups)
            source = source if each.last_writing < 0 else target
        return result, statistics


def _on_range(work: Callable[[int, int], None], groups: range) -> None:
    work(groups.start, groups.stop)
