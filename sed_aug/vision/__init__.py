"""Image transforms."""

from sed_aug.vision.blur import blur_images
from sed_aug.vision.bokeh import Bokeh, bokeh_blur
from sed_aug.vision.random_bokeh import RandomBokeh

__all__ = ["Bokeh", "RandomBokeh", "blur_images", "bokeh_blur"]
