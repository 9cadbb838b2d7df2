# Arguments of lightning.Trainer. Any other can be added with +trainer.NAME=VALUE.
max_epochs: 40
accelerator: auto
devices: 1
num_nodes: 1
strategy: auto
precision: 32-true
accumulate_grad_batches: 1
gradient_clip_val: 1.0
check_val_every_n_epoch: 1
num_sanity_val_steps: 0
log_every_n_steps: 1
enable_progress_bar: true
enable_model_summary: false
