"""The CuPy backend: the launches of chain.cu."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from sed_aug.arguments import ceil_div
from sed_aug.kernels import cuda
from sed_aug.primitives.arrays import Array, to_tensors
from sed_aug.primitives.fused.program import INTERPOLATING, Opcode, Program

SOURCE = Path(__file__).with_name("chain.cu")
_BLOCK, _WARP = 256, 32
_FRAMES_FOR_A_WARP = 2048  # of a row whose statistic is taken


def run_program(program: Program, signal: Tensor) -> Tensor:
    """Return the result for a contiguous signal (B, rows, T) in float32 or float64."""
    source = cuda.source_with_types(SOURCE, {"Real": signal.dtype})
    with cuda.launcher(source, signal.device) as launch:
        launches = _Launches(program, launch, signal)
        for index, (code, across_bands) in enumerate(
            program.ops[["code", "across_bands"]].tolist()
        ):
            if code == Opcode.MEASURE:
                launches.measure(index)
            elif code == Opcode.REDUCE:
                launches.reduce(index)
            elif code in (*INTERPOLATING, Opcode.BLEND, Opcode.SPLICE) or across_bands:
                launches.add_branch(index)
        launches.store(len(program.ops))
    return launches.values


class _Launches:
    """Stores the signal only when a second op that reads several values follows the first."""

    def __init__(self, program: Program, launch: cuda.Launch, signal: Tensor) -> None:
        self.launch, self.values = launch, signal
        self.first_op = 0  # of those that `values` has not been through
        self.branch: int | None = None
        clips, rows, frames = signal.shape
        drawn = program.numbers, program.gains, program.noise_powers, program.noise_starts
        tables: list[Array] = [
            program.ops.view(np.uint8),
            program.placements,
            *drawn,
            program.scale,
        ]
        tables = [each.contiguous() for each in to_tensors(tables, signal.device)]
        self.ops, self.scale = tables[0], tables[-1]
        for column, values in program.gpu_scale.items():
            self.scale[:, column] = values
        self.statistics = self._empty(program.slots, clips, rows, 2)
        self.levels = self._empty(program.slots, clips)
        self.size = np.int32(clips), np.int32(rows)
        self.tables = (
            *tables,
            *(self.statistics, self.levels, *self.size, np.int64(frames), np.int32(program.bands)),
        )

    def add_branch(self, index: int) -> None:
        if self.branch is not None:
            self.store(index)
        self.branch = index

    def store(self, end: int) -> None:
        clips, rows, frames = self.values.shape
        block = min(_BLOCK, _WARP * ceil_div(frames, _WARP))
        blocks, target = ceil_div(frames, block), torch.empty_like(self.values)
        arguments = *self._signal_before(end), np.int32(blocks), target
        self.launch("transform", (clips * rows * blocks,), (block,), *arguments)
        self.values, self.first_op, self.branch = target, end, None

    def measure(self, index: int) -> None:
        clips, rows, frames = self.values.shape
        lanes = min(frames, _WARP * ceil_div(frames, _FRAMES_FOR_A_WARP))
        partial = self._empty(clips, rows, lanes, 3)
        arguments = *self._signal_before(index), np.int32(lanes), partial
        self.launch("measure", *_grid(clips * rows * lanes), *arguments)
        arguments = *self._op(index), np.int32(lanes), partial, self.statistics
        self.launch("join_lanes", *_grid(clips * rows), *arguments)

    def reduce(self, index: int) -> None:
        arguments = *self._op(index), self.scale, self.statistics, self.levels
        self.launch("reduce_rows", *_grid(len(self.values)), *arguments)

    def _op(self, index: int) -> tuple[cuda.Argument, ...]:
        return self.ops, np.int32(index), *self.size

    def _signal_before(self, end: int) -> tuple[cuda.Argument, ...]:
        branch = end if self.branch is None else self.branch
        return *self.tables, self.values, np.int32(self.first_op), np.int32(branch), np.int32(end)

    def _empty(self, *shape: int) -> Tensor:
        return self.values.new_empty(shape, dtype=torch.float64)


def _grid(threads: int) -> tuple[tuple[int], tuple[int]]:
    return (ceil_div(threads, _BLOCK),), (_BLOCK,)
