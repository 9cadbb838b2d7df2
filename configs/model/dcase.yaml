# The CRNN of the DCASE task 4 baseline, which goes with features=desed.
_target_: sed_aug.training.crnn.CRNN
channels: [16, 32, 64, 128, 128, 128, 128]
time_pools: [2, 2, 1, 1, 1, 1, 1]
band_pools: [2, 2, 2, 2, 2, 2, 2]
gated: true
recurrent: gru
hidden: 128
layers: 2
conv_dropout: 0.5
dropout: 0.5
