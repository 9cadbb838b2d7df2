"""Image transforms."""

from sed_aug.vision.blur import blur_images
from sed_aug.vision.bokeh import Bokeh, bokeh_blur

__all__ = ["Bokeh", "blur_images", "bokeh_blur"]
