"""Cutting a signal into overlapping sequences, and adding them up again."""

from typing import Any

import torch
from torch import Tensor

from sed_aug import arguments
from sed_aug.ops.convert import as_tensor, widen


def extract_sequences(x: Any, sequence_length: int, sequence_stride: int) -> Tensor:
    """(..., samples) to (..., sequences, `sequence_length`); an unfinished sequence is dropped."""
    x = as_tensor("x", x, min_ndim=1)
    length = arguments.integer("sequence_length", sequence_length, low=1)
    stride = arguments.integer("sequence_stride", sequence_stride, low=1)
    if x.shape[-1] < length:
        return x[..., :0, None].expand(*x.shape[:-1], 0, length).clone()
    return x.unfold(-1, length, stride).clone(memory_format=torch.contiguous_format)


def overlap_sequences(x: Any, sequence_stride: int) -> Tensor:
    """The sum of the sequences (..., sequences, length), each `sequence_stride` after the last."""
    x = as_tensor("x", x, min_ndim=2)
    stride = arguments.integer("sequence_stride", sequence_stride, low=1)
    *leading, count, length = x.shape
    # Pieces one stride long never overlap, so each round is one plain, deterministic addition.
    pieces = widen(x).split(stride, dim=-1)
    total = pieces[0].new_zeros(*leading, count + len(pieces) - 1, stride)
    for offset, piece in enumerate(pieces):
        total[..., offset : offset + count, : piece.shape[-1]] += piece
    samples = (count - 1) * stride + length if count else 0
    return total.flatten(-2)[..., :samples].to(x.dtype)


def reflect(positions: Tensor, length: Tensor) -> Tensor:
    """`positions` folded into [0, `length`), as often as it takes, without repeating the ends."""
    period = (2 * (length - 1)).clamp(min=1)
    folded = positions % period
    return torch.minimum(folded, period - folded)
