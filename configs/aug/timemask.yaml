# Silences one span of each clip.
timemask:
  _target_: sed_aug.TimeMask
  ratio: [0.05, 0.2]
  fill: null
  p: 1.0
  per: clip
