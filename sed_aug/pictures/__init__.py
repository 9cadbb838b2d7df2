"""Figures of clips, labels and results."""
