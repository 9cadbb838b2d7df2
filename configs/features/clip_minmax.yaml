# The DCASE task 4 baseline's features, with each clip spanning 0 to 1 as it does there.
_target_: sed_aug.features.Pipeline
mel:
  _target_: sed_aug.LogMel.preset
  name: desed
  n_mels: 128
step:
  _target_: sed_aug.features.ClipNorm
  method: minmax
  span: [0, 1]
