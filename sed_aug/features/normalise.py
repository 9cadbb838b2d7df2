"""Normalisation of log features that keeps their scale true."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from sed_aug import arguments
from sed_aug.features.pipeline import FeatureStep
from sed_aug.scale import Scale


class _Norm(FeatureStep):
    def check_scale(self, scale: Scale) -> None:
        if not scale.is_log:
            raise ValueError(
                f"{type(self).__name__} needs a logarithmic scale, such as 'db', got {scale}"
            )


class ClipNorm(_Norm):
    """Normalises each clip by its own valid values, so each gets its own slope and offset.

    Args:
        method: "standard" gives mean 0 and (unbiased) deviation 1. "minmax" fills `span`.
            A constant clip is only moved, to 0 or to the low end of `span`.
        span: The lowest and highest value of "minmax". The DCASE task 4 baseline has (-1, 1).
    """

    def __init__(self, method: str = "standard", span: tuple[float, float] = (0, 1)) -> None:
        super().__init__()
        self.method = arguments.choice("method", method, ("standard", "minmax"))
        self.span = arguments.interval("span", span)
        if self.span[0] == self.span[1]:
            raise ValueError(f"span must have two different ends, got {span}")

    def scale_after(self, scale: Scale) -> None:
        return None

    def process(self, features: Tensor, valid: Tensor, scale: Scale) -> tuple[Tensor, Scale]:
        whole_clip: dict[str, Any] = {"dim": tuple(range(1, features.ndim)), "keepdim": True}
        # The first value stands in for padding: it changes no extreme, and is 0 in an empty clip.
        first = features.flatten(1)[:, :1].view(-1, *[1] * (features.ndim - 1))
        filled = features.where(valid, first)
        low, high = filled.amin(**whole_clip), filled.amax(**whole_clip)
        varies = high > low
        if self.method == "minmax":
            spread = ((high - low) / (self.span[1] - self.span[0])).where(varies, 1)
            centre = low - self.span[0] * spread
        else:
            count = valid.sum(-1, keepdim=True) * math.prod(features.shape[1:-1])
            centre = (features.sum(**whole_clip) / count.clamp(min=1)).where(varies, low)
            squares = (features - centre).where(valid, 0).square().sum(**whole_clip)
            spread = (squares / (count - 1).clamp(min=1)).where(varies, 1).sqrt()
        slope, offset = scale.affine(features)
        own = Scale((slope / spread).detach(), ((offset - centre) / spread).detach())
        return (features - centre) / spread, own

    def extra_repr(self) -> str:
        return f"method={self.method!r}" + (
            f", span={self.span}" if self.method == "minmax" else ""
        )


class DatasetNorm(_Norm):
    """Features x become (x - mean) / std, with one mean and deviation for all clips and bands.

    Without them it must be measured, as `SEDDataModule` does on its training clips. Both numbers
    are part of its `state_dict`.
    """

    def __init__(self, mean: float | None = None, std: float | None = None) -> None:
        super().__init__()
        self.set_extra_state({"mean": mean, "std": std})

    def get_extra_state(self) -> dict[str, Any]:
        return {"mean": self.mean, "std": self.std}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        mean, std = state["mean"], state["std"]
        if (mean is None) != (std is None):
            raise ValueError(f"mean and std must be given together, got {mean} and {std}")
        self.mean = None if mean is None else arguments.number("mean", mean)
        self.std = None if std is None else arguments.positive("std", std)

    def measure(self, features: Iterable[Tensor]) -> dict[str, float]:
        if self.mean is not None:
            return {}
        count, total, squares = 0, 0.0, 0.0
        for clip in features:
            values = clip.detach().to("cpu", torch.float64)
            count += values.numel()
            total += float(values.sum())
            squares += float(values.square().sum())
        variance = (squares - total**2 / count) / (count - 1) if count > 1 else 0.0
        if not variance > 1e-12 * squares / max(count, 1):  # the sums' rounding
            raise ValueError(f"DatasetNorm cannot measure a std: its {count} values do not vary")
        self.set_extra_state({"mean": total / count, "std": math.sqrt(variance)})
        return self.get_extra_state()

    def scale_after(self, scale: Scale) -> Scale:
        if self.mean is None or self.std is None:
            return scale
        return Scale(scale.slope / self.std, (scale.offset - self.mean) / self.std)

    def process(self, features: Tensor, valid: Tensor, scale: Scale) -> tuple[Tensor, Scale]:
        if self.mean is None or self.std is None:
            raise ValueError(
                "DatasetNorm needs a mean and std: give them, call measure(), or pass its "
                "Pipeline to SEDDataModule"
            )
        return (features - self.mean) / self.std, self.scale_after(scale)

    def extra_repr(self) -> str:
        return f"mean={self.mean}, std={self.std}"
