# @package _global_
defaults:
  - override /model: tiny
  - override /env: sokoban_brief
run:
  name: memory_turn
  steps: 12
  eval_every: 6
  deterministic: true
env:
  size: 6
model:
  tiny: {layers: 4, width: 96}
warm_start:
  steps: 700
  random_action_share: 0.15
rollout:
  groups_per_step: 16
  max_turns: 20
  max_reply_tokens: 96
  temperature: 0.7
algo:
  kl_coef: 0.02
  aggregation: sequence_mean
  minibatch_episodes: 32
optim:
  lr: 3.0e-4
  schedule: linear
  decay_steps: 12
