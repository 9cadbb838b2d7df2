# The DCASE task 4 baseline's features, standardised. Left null, both numbers are measured
# on the training clips.
_target_: sed_aug.features.Pipeline
mel:
  _target_: sed_aug.LogMel.preset
  name: desed
  n_mels: 128
step:
  _target_: sed_aug.features.DatasetNorm
  mean: null
  std: null
