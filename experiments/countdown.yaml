# SmolLM2-135M-Instruct on Countdown. A rollout of three answers costs three of one.
format: 1
task:
  name: countdown
warmup:
  steps: 60
  batch_size: 6
  group_size: 4
  lr: 2.0e-4
train:
  steps: 110
  batch_size: 8
  group_size: 16
  lr: 1.0e-5
  lr_schedule: cosine
  kl: 0.0
  validate_every: 0
  validate_problems: 60
  validate_k: 16
sampling:
  max_tokens: 14
embedder:
  name: ngram
engine:
  threads: 1
methods:
  grpo:
    train: {validate_every: 10}
  group-vpo:
    method: {k: 8}
  vpo:
    train: {steps: 37}
    sampling: {max_tokens: 42}
eval:
  metrics: [pass@k]
  k: [1, 2, 4, 8, 16]
  n: 16
sweep:
  methods: [grpo, group-vpo, mupo, vpo]
  seeds: [0, 1, 2]
