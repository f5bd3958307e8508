# @package _global_
# The memory study: the agent sees its previous turn, and so its previous map.
defaults:
  - override /model: tiny
  - override /env: sokoban_brief
run:
  name: memory_turn
  steps: 16
  eval_every: 8
  deterministic: true
env:
  size: 6
model:
  tiny: {layers: 4, width: 96}
warm_start:
  steps: 400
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
  lr: 6.0e-4
  schedule: linear
  decay_steps: 16
