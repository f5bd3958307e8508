# @package _global_
defaults:
  - override /model: smollm2_135m
  - override /env: atropos
run:
  name: atropos
rollout:
  max_reply_tokens: 2048
  max_staleness: 3
learner:
  recompute_activations: true
