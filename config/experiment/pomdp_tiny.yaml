# @package _global_
# The default: a tiny model learns POMDP Sokoban on a laptop, with no download.
defaults:
  - override /model: tiny
  - override /env: sokoban_brief
run:
  name: pomdp_tiny
  steps: 60
  deterministic: true
warm_start:
  steps: 200
rollout:
  groups_per_step: 16
  max_reply_tokens: 96
algo:
  minibatch_episodes: 32
