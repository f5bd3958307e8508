# @package _global_
# A small Llama and a tokenizer fitted to the task's text, built on the spot.
model:
  tiny:
    layers: 3  # transformer layers
    width: 64  # hidden size
    heads: 4  # attention heads
warm_start:
  lr: 5.0e-3
optim:
  name: muon
  lr: 8.0e-4
  weight_decay: 0.2
  critic_lr: 1.0e-3
