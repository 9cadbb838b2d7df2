# The small CRNN, which pools less in time where the training events are too short for it.
defaults: [small, _self_]

time_pools: auto
