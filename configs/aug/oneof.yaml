# Gives each clip to one of several augmentations.
oneof:
  _target_: sed_aug.OneOf
  augmentations:
    timemask: {_target_: sed_aug.TimeMask}
    freqmask: {_target_: sed_aug.FrequencyMask}
  weights: null
  p: 1.0
  per: clip
