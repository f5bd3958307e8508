# @package _global_
defaults:
  - override /model: smollm2_135m
  - override /env: sokoban
run:
  name: pomdp_smollm2
  steps: 3
warm_start:
  steps: 12
  episodes_per_step: 1
rollout:
  groups_per_step: 1
  episodes_per_group: 4
  max_reply_tokens: 80
  temperature: 0.7
learner:
  recompute_activations: true
  micro_batch_tokens: 6144
eval:
  episodes: 8
