# @package _global_
# A tiny model learns TextArena's TicTacToe by playing itself, on a CPU.
# The warm start imitates random legal moves, so all skill comes from RL.
defaults:
  - /demo
  - override /model: tiny
  - override /env: textarena
env:
  id: TicTacToe-v0
run:
  name: tictactoe
  steps: 100
  eval_every: 50
  deterministic: true
warm_start:
  steps: 150
rollout:
  groups_per_step: 2
  episodes_per_group: 64
  history_turns: 0
  max_reply_tokens: 8
algo:
  kl_coef: 0.15  # without it, self-play narrows to a few games, and forgets what a weak player does
  minibatch_episodes: 64
optim:
  schedule: linear
  decay_steps: 100
eval:
  episodes: 1000
