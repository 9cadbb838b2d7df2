# 64 mel bands in dB, with frames of 4 ms, for syllables as short as 20 ms.
_target_: sed_aug.LogMel
sample_rate: 32000
n_fft: 512
hop_length: 128
n_mels: 64
f_min: 500
f_max: 10000
