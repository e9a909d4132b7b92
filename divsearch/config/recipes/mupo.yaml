# The MUPO paper's main run. It trained on eight A100s, and fits eight 80 GB A100s: add --gpus 8.
# For MUPO, give the embedder one of them: --gpus 7 --set cluster.embedder_gpus=1.
format: 1
model: Qwen/Qwen2.5-VL-7B-Instruct
# The paper states no clips. Its released 7B script has this loss's: 0.2 and 0.28, no KL, and a
# filter that replaces the problems with nothing to learn. Another --loss brings its own.
# The script's dual clip is 3 and this loss's is 10. Named below, it would rule out --loss gspo.
loss: dapo
task:
  name: virl39k
train:
  epochs: 2
  group_size: 15
  lr: 1.0e-6
  run_on_penalty: 0.0
  entropy_floor: 0.0
  # The paper leaves the rest unstated. They follow that script, which has no overlong penalty.
  batch_size: 384
  updates: 3
  kl: 0.0
  overlong_tokens: 0
  weight_decay: 0.01
  max_grad_norm: 1.0
sampling:
  temperature: 1.0
  top_p: 0.99
  max_tokens: 2048
  min_pixels: 262144
  max_pixels: 4194304
methods:
  mupo:
    method: {k: 3, min_size: 3, beta: 1.0}
    train: {loss_average: sequence}  # As the paper's objective has it.
    embedder: {model: Qwen/Qwen3-Embedding-0.6B}
eval:
  metrics: [acc@1, acc@4, maj@16]
  sampling: {top_p: 1.0}
