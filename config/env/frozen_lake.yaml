# @package _global_
# Gymnasium's FrozenLake in text, on random maps.
env:
  name: frozen_lake
  id: agent_trainer/FrozenLake-v0
  size: 4  # cells on each side of the map
  ice_share: 0.8  # the chance that a cell is not a hole; every map has a path
  slip_chance: 0.0  # the chance that a move goes sideways; gymnasium's own default is 0.667
  prompt: frozen_lake  # the prompt: frozen_lake, or a Jinja template file
