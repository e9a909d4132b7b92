# The starter on the 15x15 maze, where most of the work is learning to see the walls.
# Chosen on validation, for VPO. group-vpo, whose steps cost less, takes more of them.
format: 1
task:
  name: maze-hard
warmup:
  steps: 6000
  lr: 1.0e-2
  muon: true
  rope_theta: 1.0e+8
  near_numbers: true
train:
  steps: 600
  batch_size: 8
  group_size: 16
  lr: 1.2e-3
  validate_every: 300
methods:
  group-vpo:
    method: {k: 8}
    train: {steps: 1000, validate_every: 500}
