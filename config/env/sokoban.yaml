# POMDP Sokoban: the agent sees only the cells around it.
name: sokoban  # the task's name in trajectory files
id: agent_trainer/Sokoban-v0  # a gymnasium id, package.module:Class or path/to/file.py:Class
size: 5  # cells a side, the outer wall included
boxes: 1  # and as many targets
view_radius: 1  # cells seen in each direction, so 1 is 3x3; null shows the whole board
solution_steps: [4, 8]  # least and most moves in a generated board's shortest solution
levels: null  # an XSB or Boxoban file to play in place of generated boards
show_position: true  # whether observations give the player's row and column
rewards: pomdp  # pomdp or classic
actions_per_turn: 1  # most moves in one answer, separated by ||
max_actions: null  # moves in an episode; null leaves only rollout.max_turns
prompt: full  # full, brief, or a Jinja template file
map_reward: 0.0  # each turn costs this much times the share of the written map that is wrong
remembered_map: intact  # blank or corrupt spoils the maps of earlier turns in the prompt
