# Makes each waveform louder or quieter.
wave_gain:
  _target_: sed_aug.WaveformGain
  db_range: [-6, 6]
  p: 1.0
  per: clip
