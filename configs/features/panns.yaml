# The features of PANNs, such as CNN14.
_target_: sed_aug.LogMel.preset
name: panns
n_mels: 64
