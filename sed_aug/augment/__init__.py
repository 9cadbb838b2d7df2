"""Augmentations: short samplers that draw primitives."""

from sed_aug.augment.base import Augmentation
from sed_aug.augment.compose import Compose, Views
from sed_aug.augment.filtering import FilterAugment
from sed_aug.augment.mixing import MixStyle, Mixup
from sed_aug.augment.resizing import RandomResizeCrop
from sed_aug.augment.temporal import FrameShift, TimeMask
from sed_aug.dice import Dice

__all__ = [
    "Augmentation",
    "Compose",
    "Dice",
    "FilterAugment",
    "FrameShift",
    "MixStyle",
    "Mixup",
    "RandomResizeCrop",
    "TimeMask",
    "Views",
]
