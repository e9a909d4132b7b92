# The starter, trained until it all but solves the paper's maze. Chosen on validation, for VPO.
format: 1
task:
  name: maze
warmup:
  steps: 3000
  near_numbers: true
train:
  steps: 750
  batch_size: 16
  group_size: 8
  lr: 7.0e-4
  validate_every: 250
