"""General maths and linear algebra, on torch's own."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from sed_aug import arguments
from sed_aug.ops.convert import as_float, widen

Axis = int | Sequence[int] | None

_MATRIX_ORDERS = (None, "fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf)


def rsqrt(x: Any) -> Tensor:
    """1 / sqrt(x)."""
    return as_float("x", x).rsqrt()


def erf(x: Any) -> Tensor:
    """The error function."""
    return as_float("x", x).erf()


def erfinv(x: Any) -> Tensor:
    """The inverse of the error function."""
    return as_float("x", x).erfinv()


def logsumexp(x: Any, axis: Axis = None, keepdims: bool = False) -> Tensor:
    """log(sum(exp(x))) over `axis`, or over everything, without overflow."""
    x = as_float("x", x)
    axes = _axes(axis, x)
    if not axes:
        return x.clone()
    return widen(x).logsumexp(axes, keepdims).to(x.dtype)


def norm(
    x: Any, ord: float | str | None = None, axis: Axis = None, keepdims: bool = False
) -> Tensor:
    """A vector norm over one axis or a matrix norm over two, as `numpy.linalg.norm`."""
    x = as_float("x", x)
    axes = _axes(axis, x)
    if ord is None and axis is None:
        return torch.linalg.vector_norm(widen(x), keepdim=keepdims).to(x.dtype)
    if len(axes) not in (1, 2):
        raise ValueError(
            f"a norm of ord={ord!r} takes one or two axes, "
            f"got axis={axis} for x of shape {tuple(x.shape)}"
        )
    if len(axes) == 2 and ord not in _MATRIX_ORDERS:
        raise ValueError(f"ord must be one of {_MATRIX_ORDERS} for a matrix, got {ord!r}")
    if len(axes) == 1 and isinstance(ord, str):
        raise ValueError(f"ord must be a number or None for a vector, got {ord!r}")
    return torch.linalg.norm(widen(x), ord, axes, keepdims).to(x.dtype)


def qr(x: Any, mode: str = "reduced") -> tuple[Tensor, Tensor]:
    """Orthonormal q and upper triangular r with q @ r = x; "complete" makes q square."""
    x = as_float("x", x, min_ndim=2)
    q, r = torch.linalg.qr(widen(x), arguments.choice("mode", mode, ("reduced", "complete")))
    return q.to(x.dtype), r.to(x.dtype)


def solve(a: Any, b: Any) -> Tensor:
    """The x with a @ x = b, for `a` (..., M, M) and `b` (M,), (..., M) or (..., M, K)."""
    a, b = _square("a", a), as_float("b", b, min_ndim=1)
    dtype = torch.promote_types(a.dtype, b.dtype)
    vectors = b.ndim == 1 or b.shape == a.shape[:-1]
    rows = b.shape[-1 if vectors else -2]
    batches = () if vectors else zip(a.shape[-3::-1], b.shape[-3::-1], strict=False)
    if rows != a.shape[-1] or any(m != n and 1 not in (m, n) for m, n in batches):
        raise ValueError(f"b of shape {tuple(b.shape)} does not fit a of shape {tuple(a.shape)}")
    try:
        return torch.linalg.solve(widen(a.to(dtype)), widen(b.to(a.device, dtype))).to(dtype)
    except torch.linalg.LinAlgError as error:
        raise ValueError(f"a must be invertible: {error}") from error


def logdet(x: Any) -> Tensor:
    """The log of the determinant of (..., M, M): -inf where it is 0, NaN where it is negative."""
    x = _square("x", x)
    return widen(x).logdet().to(x.dtype)


def _square(name: str, value: Any) -> Tensor:
    matrices = as_float(name, value, min_ndim=2)
    if matrices.shape[-1] != matrices.shape[-2]:
        raise ValueError(f"{name} must be square, got shape {tuple(matrices.shape)}")
    return matrices


def _axes(axis: Axis, x: Tensor) -> tuple[int, ...]:
    if axis is None:
        return tuple(range(x.ndim))
    given = axis if isinstance(axis, Sequence) else [axis]
    axes = tuple(arguments.integer("axis", one, -x.ndim, x.ndim - 1) % x.ndim for one in given)
    if len(set(axes)) != len(axes):
        raise ValueError(f"axis must not repeat, got {axis}")
    return axes
