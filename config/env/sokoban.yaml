# POMDP Sokoban: the agent sees only the cells around it.
name: sokoban  # the task's name in trajectory files
id: agent_trainer/Sokoban-v0  # a gymnasium id, package.module:Class or path/to/file.py:Class
size: 5  # cells on each side of the board, the outer wall included
boxes: 1  # the number of boxes, and of targets
view_radius: 1  # cells seen in each direction, so 1 is 3x3; null shows the whole board
solution_steps: [4, 8]  # the fewest and the most moves in a generated board's shortest solution
levels: null  # an XSB or Boxoban file to play in place of generated boards
show_position: true  # whether observations give the player's row and column
rewards: pomdp  # the reward scheme: pomdp or classic
actions_per_turn: 1  # the most moves in one answer, separated by ||
max_actions: null  # the most moves in an episode; with null, only rollout.max_turns limits it
prompt: full  # the prompt: full, brief, or a Jinja template file
map_reward: 0.0  # each turn costs this much times the share of the written map that is wrong
remembered_map: intact  # intact, or blank or corrupt to spoil the maps of earlier turns in the prompt
