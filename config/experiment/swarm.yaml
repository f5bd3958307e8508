# @package _global_
# Trains on the episodes of outside agents. docs/outside-agents.md shows how to attach one.
defaults:
  - /demo
  - override /model: smollm2_135m
  - override /env: swarm
run:
  name: swarm
rollout:
  max_reply_tokens: 512
learner:
  recompute_activations: true
