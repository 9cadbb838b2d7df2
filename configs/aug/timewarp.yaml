# Moves one moment, stretching and squeezing time around it.
timewarp:
  _target_: sed_aug.TimeWarp
  max_shift: 0.05
  p: 1.0
  per: clip
