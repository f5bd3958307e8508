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
  steps: 50
  eval_every: 50
  deterministic: true
warm_start:
  steps: 150
rollout:
  groups_per_step: 4
  episodes_per_group: 32
  history_turns: 0
  max_reply_tokens: 8
algo:
  minibatch_episodes: 32
eval:
  episodes: 1000
