# @package _global_
env:
  name: atropos
  id: atropos
rollout:
  max_turns: 64
