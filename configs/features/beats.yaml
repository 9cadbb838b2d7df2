# The features of BEATs.
_target_: sed_aug.LogMel.preset
name: beats
n_mels: 128
