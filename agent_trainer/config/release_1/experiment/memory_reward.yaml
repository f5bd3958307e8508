# @package _global_
defaults: [memory_turn, _self_]
run:
  name: memory_reward
env:
  map_reward: 0.5
