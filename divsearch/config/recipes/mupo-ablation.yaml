# The MUPO paper's ablations: its main run, on 5,000 problems. They compare losses, so the clips
# and the filter are those of --loss, and not those of the paper's released 7B script.
# It fits eight 80 GB A100s, as the main run does.
format: 1
model: Qwen/Qwen2.5-VL-7B-Instruct
task:
  name: virl39k
  subset: 5000
train:
  epochs: 2
  group_size: 15
  lr: 1.0e-6
  run_on_penalty: 0.0
  entropy_floor: 0.0
  # The paper leaves the rest unstated. They follow that script.
  batch_size: 384
  updates: 3
  kl: 0.0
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
    embedder: {model: Qwen/Qwen3-Embedding-0.6B}
eval:
  metrics: [acc@1, acc@4, maj@16]
  sampling: {top_p: 1.0}
