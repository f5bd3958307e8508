# @package _global_
# SmolLM2-135M-Instruct, a dense model that is small enough for a CPU.
model:
  path: HuggingFaceTB/SmolLM2-135M-Instruct
warm_start:
  lr: 2.0e-4
optim:
  lr: 5.0e-6
  critic_lr: 2.0e-5
