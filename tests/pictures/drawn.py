"""Reading back what a figure shows."""

import numpy as np


def texts(axes, kind=None):
    return [text.get_text() for text in axes.texts if text.get_gid() == kind]


def rows(axes):
    return [label.get_text() for label in axes.get_yticklabels()]


def images(figure):
    """Each clip's before, then its after."""
    return [axes.images[0] for axes in figure.axes if axes.images]


def label_panels(figure):
    return [figure.axes[figure.axes.index(image.axes) + 1] for image in images(figure)]


def filled(axes, row, times):
    """How much of the row's bar is filled at each time, to a hundredth."""
    [path] = [each for each in axes.collections if each.get_gid() == "strong"][row].get_paths()
    heights = row + 0.88 - 0.76 * (np.arange(100) + 0.5) / 100
    return [path.contains_points([(time, y) for y in heights]).mean() for time in times]
