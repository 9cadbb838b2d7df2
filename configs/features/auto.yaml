# 64 mel bands in dB, over the frequencies of the training events and as fine in time as they need.
_target_: sed_aug.LogMel
sample_rate: auto
n_fft: auto
win_length: auto
hop_length: auto
n_mels: 64
f_min: auto
f_max: auto
