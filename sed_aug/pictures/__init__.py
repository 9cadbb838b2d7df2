"""Seeing and hearing clips, labels and results. Figures are matplotlib's: call their `savefig`."""

from sed_aug.pictures.before_after import before_after_figure
from sed_aug.pictures.detections import detections_figure
from sed_aug.pictures.resynthesis import resynthesise
from sed_aug.pictures.roc import psd_roc_figure
from sed_aug.pictures.ruler import Ruler

__all__ = ["Ruler", "before_after_figure", "detections_figure", "psd_roc_figure", "resynthesise"]
