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
  steps: 160
  batch_size: 8
  group_size: 32
  lr_schedule: cosine
  kl: 0.0
  validate_every: 0
  snapshot_every: 32
sampling:
  max_tokens: 10
  draws: stratified
engine:
  threads: 1
methods:
  group-vpo:
    method: {k: 16}
eval:
  metrics: [best@k]
  k: [1, 4, 16]
  n: 16
sweep:
  methods: [grpo, group-vpo]
  seeds: [0, 1, 2]
