# @package _global_
env:
  name: swarm
  id: swarm
rollout:
  max_turns: 64
