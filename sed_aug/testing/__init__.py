"""Checks for your own augmentation functions."""

from sed_aug.testing.alignment import check_alignment
from sed_aug.testing.report import AlignmentReport, Finding

__all__ = ["AlignmentReport", "Finding", "check_alignment"]
