# Adds noise to the features at an SNR.
noise:
  _target_: sed_aug.AddNoise
  snr_db: [10, 30]
  p: 1.0
  per: clip
