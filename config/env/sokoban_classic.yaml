# Sokoban with the whole board in view, and the classic rewards.
defaults: [sokoban, _self_]
name: sokoban_classic
size: 6
view_radius: null
solution_steps: [1, 10]
rewards: classic
actions_per_turn: 2
max_actions: 10
