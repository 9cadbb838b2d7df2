# Blends each clip with another.
mixup:
  _target_: sed_aug.Mixup
  alpha: 0.2
  beta: 0.2
  labels: soft
  blend: values
  fill: null
  p: 1.0
  per: clip
