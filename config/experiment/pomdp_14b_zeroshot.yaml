# @package _global_
# No training: the task of pomdp_3b, played by a larger model as it comes.
defaults:
  - /demo
  - override /model: qwen25_14b
  - override /env: sokoban
  - override /sampler: auto
mode: eval
run:
  name: pomdp_14b_zeroshot
rollout:
  max_turns: 30
sampler:
  max_batch_replies: 32
