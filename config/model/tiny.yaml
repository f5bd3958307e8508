# @package _global_
# A small Llama and a tokenizer fitted to the task's text, built on the spot.
model:
  tiny:
    layers: 3  # transformer layers
    width: 96  # hidden size
    heads: 4  # attention heads
warm_start:
  lr: 3.0e-3
optim:
  lr: 2.0e-4
  critic_lr: 1.0e-3
