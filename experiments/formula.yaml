# SmolLM2-135M-Instruct on the formula task.
format: 1
task:
  name: formula
warmup:
  answers: [1]
  steps: 30
  batch_size: 4
  group_size: 8
  lr: 2.0e-4
train:
  steps: 32
  batch_size: 8
  group_size: 16
  lr: 2.5e-5
  lr_schedule: cosine
  kl: 0.0
  entropy_floor: 0.0
  validate_every: 0
sampling:
  max_tokens: 10
engine:
  threads: 1
methods:
  group-vpo:
    method: {k: 8}
eval:
  metrics: [best@k]
  k: [1, 4, 16]
  n: 16
sweep:
  methods: [grpo, group-vpo]
  seeds: [0, 1, 2, 3]
