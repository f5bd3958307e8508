# @package _global_
# A tiny model learns to find the goal in MiniGrid, and writes its map as in Sokoban, on a CPU.
# The warm start imitates true maps and random moves, so all skill comes from RL.
defaults:
  - /demo
  - override /model: tiny
  - override /env: minigrid
env:
  id: MiniGrid-Empty-Random-6x6-v0
  options:
    agent_view_size: 3  # cells a side of the view, so that there is something to remember
    max_steps: 12  # MiniGrid's own limit on an episode
run:
  name: minigrid
  steps: 30
  eval_every: 15
  deterministic: true
warm_start:
  steps: 120
rollout:
  max_reply_tokens: 24
algo:
  kl_coef: 0.02
  aggregation: sequence_mean
  minibatch_episodes: 16
