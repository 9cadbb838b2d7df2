# PaSST's features.
_target_: sed_aug.LogMel.preset
name: passt
n_mels: 128
