# SmolLM2-135M-Instruct on Countdown, with larger groups and more steps than `countdown.yaml`.
format: 1
task:
  name: countdown
warmup:
  steps: 60
  batch_size: 6
  group_size: 4
  lr: 2.0e-4
train:
  steps: 160
  batch_size: 8
  group_size: 32
  lr_schedule: cosine
  kl: 0.0
  validate_every: 0
  snapshot_every: 16
sampling:
  max_tokens: 14
  draws: stratified
embedder:
  name: ngram
engine:
  threads: 1
methods:
  grpo:
    train: {lr: 1.0e-5}
eval:
  metrics: [pass@k]
  k: [1, 2, 4, 8, 16]
  n: 16
sweep:
  methods: [grpo, expert-iteration]
  seeds: [0, 1, 2]
