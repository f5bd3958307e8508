# @package _global_
# A level of the minigrid package, BabyAI's among them. The agent writes a map, as in Sokoban.
env:
  name: minigrid
  made_by: envs.libraries.minigrid:MiniGridEnv
  id: null  # the level's name in minigrid, as in MiniGrid-DoorKey-5x5-v0
  options: {}  # the level's own arguments, as in env.options.agent_view_size=3
rollout:
  max_turns: 50
