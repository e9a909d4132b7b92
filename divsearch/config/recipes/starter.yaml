# The defaults for the starter, under any other recipe. Every method shares them.
format: 1
warmup:
  steps: 1000
  batch_size: 16
  group_size: 2
  lr: 5.0e-3
  micro_batch_tokens: 3072
train:
  steps: 220
  batch_size: 12
  group_size: 12
  lr: 1.0e-3
  run_on_penalty: 0.0
  entropy_floor: 0.0
  lr_schedule: cosine
  kl: 0.0
  micro_batch_tokens: 3072
  validate_every: 100
  validate_problems: 50
  validate_k: 30
# A model this small spends its time between operations, where more hardware does not help.
engine:
  device: cpu
  threads: 1
embedder:
  name: ngram
