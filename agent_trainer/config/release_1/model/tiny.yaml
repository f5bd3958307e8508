# @package _global_
model:
  tiny:
    layers: 3
    width: 64
    heads: 4
warm_start:
  lr: 5.0e-3
optim:
  name: muon
  lr: 8.0e-4
  weight_decay: 0.2
  critic_lr: 1.0e-3
