# The small CRNN, which pools less in time for short events, and has no LSTM for tagging.
defaults: [small, _self_]

time_pools: auto
recurrent: auto
