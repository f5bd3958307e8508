# @package _global_
# Trains on the groups of Atropos environments. docs/outside-agents.md shows how to attach one.
defaults:
  - /demo
  - override /model: smollm2_135m
  - override /env: atropos
run:
  name: atropos
rollout:
  max_reply_tokens: 2048  # what Atropos asks for by default
  max_staleness: 3  # and how many batches it samples ahead
learner:
  recompute_activations: true
