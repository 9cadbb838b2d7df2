# Scenes of sounds that the package generates.
_target_: sed_aug.data.synthetic_scenes
sounds_per_class: 30
scenes: {train: 300, val: 100, test: 300}
duration: 5.12
events_per_scene: [1, 3]
snr_db: [0, 15]
seed: 0
keep_in_memory: true
