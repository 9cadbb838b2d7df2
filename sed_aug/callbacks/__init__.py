"""Lightning callbacks that augment training batches."""

from sed_aug.callbacks.augment import AugmentCallback
from sed_aug.callbacks.bokeh import BokehCallback
from sed_aug.callbacks.named import (
    FilterAugmentCallback,
    FrameShiftCallback,
    MixStyleCallback,
    MixupCallback,
    RandomResizeCropCallback,
    TimeMaskCallback,
)

__all__ = [
    "AugmentCallback",
    "BokehCallback",
    "FilterAugmentCallback",
    "FrameShiftCallback",
    "MixStyleCallback",
    "MixupCallback",
    "RandomResizeCropCallback",
    "TimeMaskCallback",
]
