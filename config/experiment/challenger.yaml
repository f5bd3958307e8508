# @package _global_
# The tiny model designs Sokoban levels and solves them, and both roles train in each step.
defaults:
  - pomdp_tiny
  - _self_
run:
  name: challenger
  steps: 40
  eval_every: 20
  deterministic: false
challenger:
  kind: sokoban  # what the model proposes: sokoban, code, workspace, or path/to/file.py:Class, which gets the environment's arguments
  task: null  # in a mix, the task whose problems the model proposes
  proposals_per_group: 8  # proposals in a group; each valid one is then attempted rollout.episodes_per_group times
  max_turns: 1  # the most turns of one proposal
  target_pass_rate: 0.2  # the pass rate at which the proposer's reward is highest
  tolerance: 0.3  # the standard deviation of the bell curve of the proposer's reward
  pass_band: [0.0, 1.0]  # problems whose pass rate lies strictly between these bounds train the solver
env:
  size: 6
  solution_steps: [3, 6]
warm_start:
  steps: 600
  episodes_per_step: 16
rollout:
  groups_per_step: 10
  temperature: 1.0  # at 0.7 the proposer settles on a few kinds of level, which the solver masters
  max_turns: 10
algo:
  minibatch_episodes: 64
optim:
  decay_steps: 40
eval:
  episodes: 512
  temperature: 0.7
