"""The detector, and the training run that `recipes/train_sed.py` starts."""
