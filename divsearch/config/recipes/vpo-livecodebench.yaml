# The VPO paper's LiveCodeBench run. The paper trained on four H100s: add --gpus 4.
# It trains on DeepCoder, whose test split is the paper's 279 held-out LiveCodeBench problems.
# The batch is not known, and is taken from its MuSiQue run. The lengths, the choice of tests and
# the evaluation's sampling are those of the authors' code.
format: 1
model: Qwen/Qwen2.5-Coder-7B-Instruct
# The paper's clips (0.2, dual 3) and KL (1e-3) are this loss's own. Naming them below would hold
# them fixed under another --loss.
loss: ppo
task:
  name: deepcoder
  # Small tests let a slow program pass in training. docs/code.md has the defaults, which do not.
  max_tests: 16
  max_test_size: 8192
  kept_tests: smallest
  timeout: 6
  memory: 8192
train:
  epochs: 1
  batch_size: 128
  updates: 2
  group_size: 8
  lr: 1.0e-6
  run_on_penalty: 0.0
  entropy_floor: 0.0
  lr_schedule: constant
  weight_decay: 0.01
  max_grad_norm: 1.0
  validate_every: 50
sampling:
  temperature: 1.0
  top_p: 1.0
  max_tokens: 2048
methods:
  vpo:
    method: {answers: 3, sampler: dirichlet, k: 100, alpha: 1.0, deviation: population}
  multi-rlvr:
    method: {answers: 3}
  max-at-k:
    method: {k: 4}
  # Not in the paper. Three clusters of three do not fit in a group of 8.
  mupo:
    method: {k: 2}
eval:
  metrics: [best@k, pass@k]
  k: [1, 3, 10, 30]
  # For three answers a reply, the authors allow 3072 tokens: add --set sampling.max_tokens=3072.
  sampling: {temperature: 0.8, top_p: 0.95, max_tokens: 2048}
