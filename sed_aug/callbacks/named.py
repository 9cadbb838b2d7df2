"""A callback for each augmentation: its arguments, and those of AugmentCallback."""

import inspect
from typing import Any, ClassVar

from sed_aug import augment
from sed_aug.callbacks.augment import AugmentCallback

_OPTIONS = list(inspect.signature(AugmentCallback).parameters)[1:]


class _NamedCallback(AugmentCallback):
    augmentation_class: ClassVar[type[augment.Augmentation]]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        options = {name: kwargs.pop(name) for name in _OPTIONS if name in kwargs}
        super().__init__(self.augmentation_class(*args, **kwargs), **options)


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
