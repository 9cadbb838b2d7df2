# A random frequency response, with one gain for each band.
filtaug_step:
  _target_: sed_aug.FilterAugment
  db_range: [-6, 6]
  n_bands: [2, 4]
  min_bandwidth: 4
  kind: step
  gain: decibels
  p: 1.0
  per: clip
