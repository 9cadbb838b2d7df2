"""Running a program over each stream of a batch."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from sed_aug.batch import Batch, Kind
from sed_aug.primitives.base import Primitive
from sed_aug.primitives.fused.lowering import lower
from sed_aug.primitives.fused.program import Code, Interpreter, Mode, Program, Role
from sed_aug.primitives.planes import narrowed
from sed_aug.scale import Scale

MakeInterpreter = Callable[[Program, Batch], Interpreter]
_ROLES = {
    Kind.FRAME_LABELS: Role.FRAME_LABELS,
    Kind.EMBEDDINGS: Role.EMBEDDINGS,
    Kind.CLIP_LABELS: Role.CLIP_LABELS,
}


def run_fused(batch: Batch, steps: Sequence[Primitive], make: MakeInterpreter) -> Batch:
    program = lower(steps, batch)
    interpreter = make(program, batch)
    touched = averaged = 0
    for code, mode, roles in program.ops[["code", "mode", "roles"]].tolist():
        touched |= roles
        averaged |= roles if code == Code.BLEND and mode != Mode.UNION else 0
    statistics: dict[str | None, Tensor] = {}
    pairs = batch.label_pairs()

    def result(stream: Tensor, role: Role, name: str = "") -> Tensor:
        if not touched & role:
            return stream
        frames = 1 if role & (Role.CLIP_LABELS | Role.SCALE) else stream.shape[-1]
        becomes_float = averaged & role and not stream.is_floating_point()
        dtype = torch.float32 if becomes_float else stream.dtype
        device = batch.signal.device
        rows = stream.detach().to(device, _kernel_type(dtype), non_blocking=stream.is_cpu).contiguous()
        rows, statistics[name] = interpreter.run(
            rows.view(batch.clips, -1, frames), role, statistics.get(pairs.get(name))
        )
        return narrowed(rows.view(stream.shape), dtype)

    values: dict[str, Tensor | Scale] = {batch.signal_name: result(batch.signal, Role.SIGNAL)}
    for kind, role in _ROLES.items():
        for name, stream in batch.streams(kind).items():
            link = Role.SUMMARY if name in pairs else Role.SUMMED_UP * (name in pairs.values())
            values[name] = result(stream, role | link, name)
    if isinstance(batch.scale, Scale):
        values["scale"] = batch.scale.map_tensors(lambda each: result(each, Role.SCALE))
    if batch.lengths is not None and program.ops["lengthens"].any():
        values["lengths"] = interpreter.lengths().to(batch.lengths)
    return batch.updated(values)


def scale_table(batch: Batch) -> Tensor:
    """(B, 2) float64: each clip's slope and offset. On the CPU, unless the scale's own are not."""
    scale = Scale.of(batch.scale or "db")
    device = next((values.device for values in scale.per_clip.values() if not values.is_cpu), "cpu")
    table = torch.empty(batch.clips, 2, dtype=torch.float64, device=device)
    table[:, 0], table[:, 1] = scale.slope, scale.offset
    return table


def _kernel_type(dtype: torch.dtype) -> torch.dtype:
    """The smaller of float32 and float64 that holds every value of `dtype`."""
    return torch.float32 if dtype == torch.float32 or dtype.itemsize <= 2 else torch.float64
