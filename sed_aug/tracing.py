"""For code of which `torch.compile` or `torch.export` may be making a graph."""

import torch
from torch import Tensor

# The public name came with torch 2.3.
is_compiling = getattr(torch.compiler, "is_compiling", None) or torch._utils.is_compiling


def is_symbolic(size: object) -> bool:
    """Whether `size` stands for any size, as under `torch.export` with a dynamic shape.

    Comparing it would then restrict the inputs that the graph accepts.
    """
    return isinstance(size, torch.SymInt)


def first_frames(values: Tensor, count: int | Tensor) -> Tensor:
    """`values[..., :count]`, also for a symbolic count that may turn out to be 0 or 1."""
    if isinstance(count, torch.SymInt):
        count = torch.full((), count, dtype=torch.int64, device="cpu")
    if not isinstance(count, Tensor) or torch.jit.is_tracing():
        return values[..., :count]
    # torch takes a size to be 2 or more, unless it was read from a tensor.
    size = count.item()
    torch._check(size >= 0)
    return values.index_select(-1, torch.arange(size, device=values.device))
