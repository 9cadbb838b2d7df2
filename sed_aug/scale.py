"""How feature values relate to decibels."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from sed_aug import arguments
from sed_aug.torch_compat import is_compiling, to_device

NEPERS_PER_DB = math.log(10) / 10  # of power

# name: (slope, offset)
_LOG_SCALES = {"db": (1.0, 0.0), "ln": (NEPERS_PER_DB, 0.0), "whisper": (1 / 40, 1.0)}
# name: the exponent that turns a value into power
_LINEAR_SCALES = {"amplitude": 2, "power": 1}
SCALE_NAMES = (*_LINEAR_SCALES, *_LOG_SCALES, "pcen")
SCALE_CHOICES = f"{', '.join(map(repr, SCALE_NAMES))} or a Scale(slope, offset)"


class Scale:
    """Says how feature values relate to decibels: features = `slope` * dB + `offset`.

    Augmentations need the scale to apply true gains, and to know which value is silence. Wherever a
    scale is expected, you can also give one of the names that `Scale.of` accepts. A named scale is
    equal to its name.

    Args:
        slope: How much the features rise for one decibel. A number, or one for each clip (B,).
        offset: The value of the features at 0 dB. A number, or one for each clip (B,).

    Examples:
        >>> import torch
        >>> from sed_aug import Scale
        >>> standardised = Scale(slope=1 / 12, offset=40 / 12)  # (dB + 40) / 12
        >>> standardised.to_db(torch.tensor([0.0, 1.0])).round()
        tensor([-40., -28.])
        >>> Scale(slope=1 / 40, offset=1) == "whisper"
        True
    """

    def __init__(self, slope: Any = 1.0, offset: Any = 0.0) -> None:
        self.slope = _check_coefficient("slope", slope)
        self.offset = _check_coefficient("offset", offset)
        self.name: str | None = None
        if _has_zero(self.slope):
            raise ValueError(f"slope must not be 0, got {slope}")

    @classmethod
    def of(cls, scale: str | Scale) -> Scale:
        """Return the scale with this name. A `Scale` is returned as it is.

        Args:
            scale: "db", "ln" (of power) or "whisper" for log features, "amplitude" or "power" for
                linear features, or "pcen" for features that have no decibels.
        """
        if isinstance(scale, Scale):
            return scale
        if not isinstance(scale, str) or scale not in SCALE_NAMES:
            error = ValueError if isinstance(scale, str) else TypeError
            raise error(f"scale must be one of {SCALE_CHOICES}, got {scale!r}")
        named = cls(*_LOG_SCALES.get(scale, ()))
        named.name = scale
        return named

    @property
    def is_linear(self) -> bool:
        return self.name in _LINEAR_SCALES

    @property
    def is_log(self) -> bool:
        return self.has_decibels and not self.is_linear

    @property
    def has_decibels(self) -> bool:
        return self.name != "pcen"

    @property
    def per_clip(self) -> dict[str, Tensor]:
        """The slope and the offset by name, if they have a value for each clip."""
        both = {"slope": self.slope, "offset": self.offset}
        return {name: value for name, value in both.items() if isinstance(value, Tensor)}

    def map_tensors(self, function: Callable[[Tensor], Tensor]) -> Scale:
        """Return this scale with `function` applied to its per-clip values."""
        if not self.per_clip:
            return self
        changed = copy.copy(self)
        vars(changed).update({name: function(value) for name, value in self.per_clip.items()})
        return changed

    def gain(self, features: Tensor, db: Tensor) -> Tensor:
        """Return `features` (B, ...) made louder by `db`, which must broadcast against them."""
        if self.is_linear:
            return features * torch.exp(db * self.nepers_per_db)
        return features + db * self.affine(features)[0]

    def to_db(self, features: Tensor) -> Tensor:
        """Convert features (B, ...) on this scale to decibels."""
        if self.is_linear:
            return features.log() / self.nepers_per_db
        slope, offset = self.affine(features)
        return (features - offset) / slope

    def from_db(self, db: Tensor) -> Tensor:
        """Convert decibels (B, ...) to features on this scale."""
        if self.is_linear:
            ceiling = math.floor(math.log(torch.finfo(db.dtype).max))
            return (db * self.nepers_per_db).clamp(max=ceiling).exp()
        slope, offset = self.affine(db)
        return db * slope + offset

    def to_nepers(self, features: Tensor) -> Tensor:
        """Convert features (B, ...) on a log scale to the natural logarithm of their power."""
        slope, offset = self.affine(features)
        return (features if _is_zero(offset) else features - offset) * (NEPERS_PER_DB / slope)

    def from_nepers(self, log_power: Tensor) -> Tensor:
        """Undo `to_nepers`."""
        slope, offset = self.affine(log_power)
        features = log_power * (slope / NEPERS_PER_DB)
        return features if _is_zero(offset) else features + offset

    @property
    def nepers_per_db(self) -> float:
        """How much the natural logarithm of linear features rises for one decibel."""
        return NEPERS_PER_DB / _LINEAR_SCALES[str(self.name)]

    def affine(self, like: Tensor) -> tuple[Tensor | float, Tensor | float]:
        """Return a log scale's slope and offset, shaped to broadcast against `like` (B, ...)."""
        if not self.is_log:
            raise ValueError(f"the {self.name!r} scale is not an affine function of decibels")
        shape = (-1,) + (1,) * (like.ndim - 1)
        shaped = {
            name: to_device(value, like.device, like.dtype).reshape(shape)
            for name, value in self.per_clip.items()
        }
        return shaped.get("slope", self.slope), shaped.get("offset", self.offset)

    def _form(self) -> tuple[object, ...]:
        return self.is_log or self.name, *self.per_clip

    def _values(self) -> list[object]:
        return [v.tolist() if isinstance(v, Tensor) else v for v in (self.slope, self.offset)]

    def __eq__(self, other: object) -> bool:
        if isinstance(other, str) and other in SCALE_NAMES:
            other = Scale.of(other)
        # The form is compared first, because reading the values could wait for a GPU.
        if not isinstance(other, Scale) or self._form() != other._form():
            return False
        return self._values() == other._values()

    def __hash__(self) -> int:
        return hash(next((name for name in SCALE_NAMES if self == name), None))

    def __repr__(self) -> str:
        if self.name:
            return f"Scale.of({self.name!r})"
        return f"Scale(slope={self.slope}, offset={self.offset})"


def _is_readable(values: Tensor) -> bool:
    """Reading a GPU tensor would wait for the device, and a traced tensor has no values."""
    return values.is_cpu and not is_compiling()


def _is_zero(value: float | Tensor) -> bool:
    return not isinstance(value, Tensor) and value == 0


def _has_zero(values: float | Tensor) -> bool:
    return _is_readable(values) and not values.all() if isinstance(values, Tensor) else values == 0


def _check_coefficient(name: str, value: Any) -> float | Tensor:
    if isinstance(value, str) or not hasattr(value, "__len__"):
        return arguments.number(name, value)
    values = torch.as_tensor(value)
    if values.ndim == 0:
        return arguments.number(name, values.item())
    if values.numel() != values.shape[0]:
        raise ValueError(f"{name} must have one value for each clip, got {tuple(values.shape)}")
    if _is_readable(values) and not values.isfinite().all():
        raise ValueError(f"{name} must be finite, got {value}")
    return values.flatten() if values.is_floating_point() else values.flatten().float()
