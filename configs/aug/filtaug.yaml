# A random frequency response, linear between band edges.
filtaug:
  _target_: sed_aug.FilterAugment
  db_range: [-6, 6]
  n_bands: [3, 5]
  min_bandwidth: 6
  kind: linear
  gain: decibels
  p: 1.0
  per: clip
