# Crops and stretches frequency alone.
freqwarp:
  _target_: sed_aug.RandomResizeCrop
  virtual_crop_scale: [1.0, 1.0]
  freq_scale: [0.6, 1.0]
  time_scale: [1.0, 1.0]
  fill: null
  p: 1.0
  per: clip
