# ATST's features.
_target_: sed_aug.LogMel.preset
name: atst
n_mels: 64
