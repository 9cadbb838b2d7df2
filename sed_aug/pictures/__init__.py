"""Figures of clips, labels and results. Each is a matplotlib Figure: call its `savefig`."""

from sed_aug.pictures.detections import detections_figure
from sed_aug.pictures.roc import psd_roc_figure

__all__ = ["detections_figure", "psd_roc_figure"]
