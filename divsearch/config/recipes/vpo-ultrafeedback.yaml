# The VPO paper's UltraFeedback run. The paper trained on four H100s.
# The reward model needs one of them: add --gpus 3 --set cluster.scorer_gpus=1.
# It scores with five of ArmoRM's dimensions. Which five, the policy model, the batch, the epochs
# and the lengths are not known: those here are ours, the last four taken from its MuSiQue run.
format: 1
model: Qwen/Qwen3-1.7B
loss: ppo
task:
  name: reward-model
  model: RLHFlow/ArmoRM-Llama3-8B-v0.1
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
  k: [1, 3, 16]
  sampling: {temperature: 0.7, top_p: 1.0}
