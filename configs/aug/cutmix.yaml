# Replaces one span with the same span of another clip.
cutmix:
  _target_: sed_aug.CutMix
  ratio: [0.1, 0.5]
  labels: soft
  p: 1.0
  per: clip
