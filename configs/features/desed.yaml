# The DCASE task 4 baseline's features.
_target_: sed_aug.LogMel.preset
name: desed
n_mels: 128
