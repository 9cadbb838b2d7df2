"""Augmentation for sound event detection, with labels that stay aligned."""

from sed_aug.augment import (
    Augmentation,
    Compose,
    FilterAugment,
    FrameShift,
    MixStyle,
    Mixup,
    RandomResizeCrop,
    TimeMask,
    Views,
)
from sed_aug.batch import Batch
from sed_aug.features import LogMel
from sed_aug.scale import Scale
from sed_aug.vision import Bokeh, RandomBokeh

__all__ = [
    "Augmentation",
    "Batch",
    "Bokeh",
    "Compose",
    "FilterAugment",
    "FrameShift",
    "LogMel",
    "MixStyle",
    "Mixup",
    "RandomBokeh",
    "RandomResizeCrop",
    "Scale",
    "TimeMask",
    "Views",
]
