"""The only code that moves data. Each primitive knows what it means for every kind of stream."""

from sed_aug.primitives.axis_maps import AxisMap, Erase, Roll, Stretch, Warp, Window
from sed_aug.primitives.bands import BandGain, BandRestyle
from sed_aug.primitives.base import Chain, Params, Primitive
from sed_aug.primitives.blend import Blend
from sed_aug.primitives.noise import NoiseFloor
from sed_aug.primitives.remap import Remap
from sed_aug.primitives.silence import Fill, check_fill
from sed_aug.primitives.splice import Splice

__all__ = [
    "AxisMap",
    "BandGain",
    "BandRestyle",
    "Blend",
    "Chain",
    "Erase",
    "Fill",
    "NoiseFloor",
    "Params",
    "Primitive",
    "Remap",
    "Roll",
    "Splice",
    "Stretch",
    "Warp",
    "Window",
    "check_fill",
]
