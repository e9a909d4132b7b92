# A pretrained model on the example plugin's task. Each method gets about as much time.
format: 1
warmup:
  steps: 24
train:
  batch_size: 4
  lr: 2.0e-5
  kl: 0.0
  run_on_penalty: 0.0
  save_every: 10
  validate_every: 0
sampling:
  max_tokens: 64
methods:
  grpo:
    train: {steps: 400}
  vpo:
    train: {steps: 40}
eval:
  metrics: [best@k, expected-best@k]
