# @package _global_
defaults:
  - override /model: tiny
  - override /env: sokoban_brief
run:
  name: pomdp_tiny
  steps: 80
  deterministic: true
warm_start:
  steps: 400
  random_action_share: 0.7
rollout:
  groups_per_step: 16
  max_reply_tokens: 96
  temperature: 0.7
algo:
  kl_coef: 0.02
  aggregation: sequence_mean
  minibatch_episodes: 32
optim:
  schedule: linear
  decay_steps: 80
