# @package _global_
# Atropos environments sample from the gateway and post scored groups.
env:
  name: atropos
  id: atropos
rollout:
  max_turns: 64  # runs of trained tokens that one sequence may hold
