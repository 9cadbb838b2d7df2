# Crops and stretches time and frequency.
rrc:
  _target_: sed_aug.RandomResizeCrop
  virtual_crop_scale: [1.0, 1.5]
  freq_scale: [0.6, 1.0]
  time_scale: [0.6, 1.5]
  fill: null
  p: 1.0
  per: clip
