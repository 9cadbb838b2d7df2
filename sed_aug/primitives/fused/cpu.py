"""The numba back end: splits a program into passes, and each pass among threads.

A pass takes one group of rows at a time through all of its ops while they are in cache. A group
is either one clip's rows, or one row of every clip. A new pass starts only where an op needs a
row that the current grouping does not have at hand.
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sed_aug.batch import Batch
from sed_aug.kernels.threads import run_in_threads, split_evenly
from sed_aug.primitives.fused import cpu_geometry, cpu_pass
from sed_aug.primitives.fused.cpu_ops import Stream
from sed_aug.primitives.fused.program import Code, Program, Role
from sed_aug.primitives.fused.streams import scale_table

_VALUES_FOR_A_THREAD = 1 << 19  # fewer are done sooner than a thread starts


class Pass(NamedTuple):
    ops: list[int]
    across_clips: bool


def passes(ops: np.ndarray, role: Role) -> Iterator[Pass]:
    indices: list[int] = []
    across_clips: bool | None = None
    measured: set[int] = set()
    rows = ops[["code", "roles", "across_bands", "slot"]].tolist()
    for index, (code, roles, across_bands, slot) in enumerate(rows):
        if not roles & role:
            continue
        needs = None
        if code == Code.BLEND or (code == Code.RESTYLE and slot in measured):
            needs = True
        elif across_bands or code in (Code.WINDOW, Code.SETTLE):  # a window's taps serve all rows
            needs = False
        if None not in (needs, across_clips) and needs != across_clips:
            yield Pass(indices, bool(across_clips))
            indices, across_clips, measured = [], None, set()
            if code == Code.SETTLE:  # reads no rows, and leaves the next pass free to choose
                yield Pass([index], False)
                continue
            needs = None if code == Code.RESTYLE else needs
        indices.append(index)
        across_clips = across_clips if needs is None else needs
        if code == Code.MEASURE:
            measured.add(slot)
    yield Pass(indices, bool(across_clips))


class CpuInterpreter:
    def __init__(self, program: Program, batch: Batch) -> None:
        self.program = program
        self.frames = batch.frames
        self.bands = batch.bands
        self.scale = scale_table(batch).numpy()
        valid = batch.valid_frames().contiguous().numpy()
        self._lengths = cpu_geometry.lengths_at_each_op(program.ops, program.draws, valid)

    def lengths(self) -> Tensor:
        return torch.from_numpy(self._lengths[-1].copy())

    def run(self, stream: Tensor, role: Role, summed_up: Tensor | None) -> tuple[Tensor, Tensor]:
        program, (clips, rows, frames) = self.program, stream.shape
        statistics = np.zeros((program.slots, clips, rows, 2)) if summed_up is None else summed_up.numpy()
        result = torch.empty_like(stream)
        described = Stream(
            ops=program.ops,
            draws=program.draws,
            gains=program.gains,
            placements=cpu_geometry.placements(
                program.ops, program.draws, self._lengths, int(role), self.frames, frames, self.bands
            ),
            scale=self.scale,
            statistics=statistics,
            levels=np.zeros((program.slots, clips)),
            signal_frames=self.frames,
            bands=self.bands,
            interpolates=role == Role.SIGNAL,
        )
        source, target = stream.numpy(), result.numpy()
        threads = min(torch.get_num_threads(), stream.numel() // _VALUES_FOR_A_THREAD)
        planned = list(passes(program.ops, role))
        next_ops = [each.ops[0] for each in planned[1:]] + [len(program.ops)]
        for (ops, across_clips), next_op in zip(planned, next_ops, strict=True):
            last_writing = max((i for i in ops if program.ops["code"][i] < Code.MEASURE), default=-1)
            arguments = described, source, target, np.array(ops), last_writing, next_op, across_clips
            groups = split_evenly(rows if across_clips else clips, threads)
            run_in_threads(functools.partial(_run_groups, arguments), groups)
            source = source if last_writing < 0 else target
        return result, torch.from_numpy(statistics)


def _run_groups(arguments: tuple[object, ...], groups: range) -> None:
    cpu_pass.run_pass(*arguments, groups.start, groups.stop)
