# @package _global_
# The memory study: the previous turn, and a cost for errors in the map.
defaults: [memory_turn, _self_]
run:
  name: memory_reward
env:
  map_reward: 0.5
