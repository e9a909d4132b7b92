# The VPO paper's maze. The paper trained on four H100s: add --gpus 4.
format: 1
model: Qwen/Qwen3-4B
# The paper's clips (0.2, dual 3) and KL (1e-3) are this loss's own. Naming them below would hold
# them fixed under another --loss.
loss: ppo
task:
  name: maze
train:
  epochs: 2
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
  max_tokens: 512
  chat_template_args: {enable_thinking: false}
methods:
  vpo:
    method: {answers: 3, sampler: dirichlet, k: 100, alpha: 1.0, deviation: population}
    sampling: {max_tokens: 1024}
  multi-rlvr:
    method: {answers: 3}
    sampling: {max_tokens: 1024}
  max-at-k:
    method: {k: 4}
  # Not in the paper. Three clusters of three do not fit in a group of 8.
  mupo:
    method: {k: 2}
eval:
  metrics: [best@k]
  k: [3, 5, 6, 10, 30]
  sampling: {temperature: 0.7, top_p: 1.0}
