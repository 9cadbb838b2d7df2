# Several masks in time and frequency, after an optional time warp.
specaug:
  _target_: sed_aug.SpecAugment
  time_masks: 2
  freq_masks: 2
  time_ratio: [0.0, 0.1]
  freq_ratio: [0.0, 0.2]
  max_warp: 0.0
  fill: null
  p: 1.0
  per: clip
