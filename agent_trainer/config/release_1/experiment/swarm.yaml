# @package _global_
defaults:
  - override /model: smollm2_135m
  - override /env: swarm
run:
  name: swarm
rollout:
  max_reply_tokens: 512
learner:
  recompute_activations: true
