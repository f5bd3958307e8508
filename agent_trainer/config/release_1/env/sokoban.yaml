name: sokoban
id: agent_trainer/Sokoban-v0
size: 5
boxes: 1
view_radius: 1
solution_steps: [4, 8]
levels: null
show_position: true
rewards: pomdp
actions_per_turn: 1
max_actions: null
prompt: full
map_reward: 0.0
remembered_map: intact
