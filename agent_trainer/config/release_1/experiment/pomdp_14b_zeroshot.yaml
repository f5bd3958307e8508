# @package _global_
defaults:
  - override /model: qwen25_14b
  - override /env: sokoban
mode: eval
run:
  name: pomdp_14b_zeroshot
rollout:
  max_turns: 30
sampler:
  max_batch_replies: 32
