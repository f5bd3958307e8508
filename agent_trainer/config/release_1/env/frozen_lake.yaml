# @package _global_
env:
  name: frozen_lake
  id: agent_trainer/FrozenLake-v0
  size: 4
  ice_share: 0.8
  slip_chance: 0.0
  prompt: frozen_lake
