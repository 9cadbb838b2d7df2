# Rolls each clip in time.
shift:
  _target_: sed_aug.FrameShift
  std: 0.125
  p: 1.0
  per: clip
