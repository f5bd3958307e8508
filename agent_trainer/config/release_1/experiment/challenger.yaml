# @package _global_
defaults:
  - pomdp_tiny
  - _self_
run:
  name: challenger
  steps: 40
  eval_every: 20
  deterministic: false
challenger:
  kind: sokoban
  task: null
  proposals_per_group: 8
  max_turns: 1
  target_pass_rate: 0.2
  tolerance: 0.3
  pass_band: [0.0, 1.0]
env:
  size: 6
  solution_steps: [3, 6]
warm_start:
  steps: 600
  episodes_per_step: 16
rollout:
  groups_per_step: 10
  temperature: 1.0
  max_turns: 10
algo:
  minibatch_episodes: 64
optim:
  decay_steps: 40
eval:
  episodes: 512
  temperature: 0.7
