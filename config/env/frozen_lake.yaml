# @package _global_
# Gymnasium's FrozenLake in text, on random maps.
env:
  name: frozen_lake
  id: agent_trainer/FrozenLake-v0
  size: 4  # cells a side
  ice_share: 0.8  # chance that a cell is no hole; every map has a path
  slip_chance: 0.0  # that a move goes sideways; gymnasium's own default is 0.667
  prompt: frozen_lake  # or a Jinja template file
