"""A callback for each augmentation: its arguments, and those of AugmentCallback."""

from typing import Any, ClassVar

from sed_aug import augment
from sed_aug.callbacks.augment import AugmentCallback
from sed_aug.callbacks.layout import Keys
from sed_aug.scale import Scale


class _NamedCallback(AugmentCallback):
    augmentation_class: ClassVar[type[augment.Augmentation]]

    def __init__(
        self,
        *args: Any,
        keys: Keys | None = None,
        scale: Scale | str | None = None,
        backend: str = "auto",
        **kwargs: Any,
    ) -> None:
        super().__init__(self.augmentation_class(*args, **kwargs), keys, scale, backend=backend)


class FilterAugmentCallback(_NamedCallback):
    augmentation_class = augment.FilterAugment


class FrameShiftCallback(_NamedCallback):
    augmentation_class = augment.FrameShift


class MixStyleCallback(_NamedCallback):
    augmentation_class = augment.MixStyle


class MixupCallback(_NamedCallback):
    augmentation_class = augment.Mixup


class RandomResizeCropCallback(_NamedCallback):
    augmentation_class = augment.RandomResizeCrop


class TimeMaskCallback(_NamedCallback):
    augmentation_class = augment.TimeMask
