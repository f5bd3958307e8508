# @package _global_
# The default: a tiny model learns POMDP Sokoban on a laptop, with no download.
# The warm start teaches the map well and the game badly; RL has to learn to play.
defaults:
  - /demo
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
  kl_coef: 0.02  # without it, RL wears the map down
  aggregation: sequence_mean  # under token_mean, long failures outweigh short wins
  minibatch_episodes: 32
optim:
  schedule: linear
  decay_steps: 80
