# The Audio Spectrogram Transformer's features.
_target_: sed_aug.LogMel.preset
name: ast
n_mels: 128
