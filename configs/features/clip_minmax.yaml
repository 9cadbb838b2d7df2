# The DCASE task 4 baseline's features, scaled to [0, 1] in each clip.
_target_: sed_aug.features.Pipeline
mel:
  _target_: sed_aug.LogMel.preset
  name: desed
  n_mels: 128
step:
  _target_: sed_aug.features.ClipNorm
  method: minmax
  span: [0, 1]
