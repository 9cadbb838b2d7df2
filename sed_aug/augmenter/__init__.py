"""Finds the streams in a batch of any structure, augments them, and puts them back."""

from sed_aug.augmenter.augmenter import Augmenter

__all__ = ["Augmenter"]
