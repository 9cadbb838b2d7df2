# What the CRNN of the DCASE task 4 baseline receives: features=desed, scaled to [-1, 1] in each clip.
_target_: sed_aug.features.Pipeline
mel:
  _target_: sed_aug.LogMel.preset
  name: desed
  n_mels: 128
step:
  _target_: sed_aug.features.ClipNorm
  method: minmax
  span: [-1, 1]
