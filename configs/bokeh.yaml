# A callback for a vision Trainer of your own. The sound recipe has no images to use it on.
_target_: sed_aug.callbacks.BokehCallback
keys: {images: images, depth: depth}
num_samples: 32
lightness_factor: 10
depth_factor: 2
focus: [0.0, 1.0]
strength: [1.0, 4.0]
radius: null  # in pixels; null is 0.8% of the shorter side, so set it for small images
backend: auto
p: 1.0
per: clip
