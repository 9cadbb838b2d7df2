"""A callback for each augmentation: its arguments, and those of AugmentCallback."""

import inspect
from typing import Any, ClassVar

from sed_aug import augment
from sed_aug.callbacks.augment import AugmentCallback
from sed_aug.callbacks.signatures import forwards_to, parameters

_OPTIONS = parameters(AugmentCallback)[1:]
_OPTIONS_HELP = "".join((inspect.getdoc(AugmentCallback) or "").partition("    keys:")[1:])


class _NamedCallback(AugmentCallback):
    augmentation_class: ClassVar[type[augment.Augmentation]]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        options = {each.name: kwargs.pop(each.name) for each in _OPTIONS if each.name in kwargs}
        super().__init__(self.augmentation_class(*args, **kwargs), **options)

    def __init_subclass__(cls) -> None:
        """Gives each callback an `__init__` of its own, to carry its signature."""
        super().__init_subclass__()
        if cls.__module__ != __name__:  # a user's subclass, which keeps what it inherits
            return

        @forwards_to(cls.augmentation_class, _OPTIONS)
        def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
            super(cls, self).__init__(*args, **kwargs)

        __init__.__qualname__ = f"{cls.__qualname__}.__init__"
        cls.__init__ = __init__  # type: ignore[method-assign]
        summary = f"Applies `{cls.augmentation_class.__name__}` to every training batch."
        cls.__doc__ = f"{summary}\n\nArgs:\n{_OPTIONS_HELP}"


class AddNoiseCallback(_NamedCallback):
    augmentation_class = augment.AddNoise


class BackgroundNoiseCallback(_NamedCallback):
    augmentation_class = augment.BackgroundNoise


class CutMixCallback(_NamedCallback):
    augmentation_class = augment.CutMix


class FilterAugmentCallback(_NamedCallback):
    augmentation_class = augment.FilterAugment


class FrameShiftCallback(_NamedCallback):
    augmentation_class = augment.FrameShift


class FrequencyMaskCallback(_NamedCallback):
    augmentation_class = augment.FrequencyMask


class FrequencyShiftCallback(_NamedCallback):
    augmentation_class = augment.FrequencyShift


class GainCallback(_NamedCallback):
    augmentation_class = augment.Gain


class ImpulseResponseCallback(_NamedCallback):
    augmentation_class = augment.ImpulseResponse


class MixStyleCallback(_NamedCallback):
    augmentation_class = augment.MixStyle


class MixupCallback(_NamedCallback):
    augmentation_class = augment.Mixup


class OneOfCallback(_NamedCallback):
    augmentation_class = augment.OneOf


class RandomResizeCropCallback(_NamedCallback):
    augmentation_class = augment.RandomResizeCrop


class SpecAugmentCallback(_NamedCallback):
    augmentation_class = augment.SpecAugment


class SpeedChangeCallback(_NamedCallback):
    augmentation_class = augment.SpeedChange


class TimeMaskCallback(_NamedCallback):
    augmentation_class = augment.TimeMask


class TimeStretchCallback(_NamedCallback):
    augmentation_class = augment.TimeStretch


class TimeWarpCallback(_NamedCallback):
    augmentation_class = augment.TimeWarp


class WaveformGainCallback(_NamedCallback):
    augmentation_class = augment.WaveformGain


class WaveformMixupCallback(_NamedCallback):
    augmentation_class = augment.WaveformMixup


class WaveformShiftCallback(_NamedCallback):
    augmentation_class = augment.WaveformShift
