"""For scripts that were copied from the first release's `recipes/train_sed.py`."""

from importlib import import_module

main = import_module("sed_aug.commands.train").main
