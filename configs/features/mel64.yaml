# 64 mel bands in dB, with frames of 16 ms.
_target_: sed_aug.LogMel
sample_rate: 16000
n_fft: 1024
hop_length: 256
n_mels: 64
f_min: 0
f_max: null
