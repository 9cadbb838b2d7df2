# Makes each clip louder or quieter.
gain:
  _target_: sed_aug.Gain
  db_range: [-6, 6]
  p: 1.0
  per: clip
