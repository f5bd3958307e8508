# @package _global_
defaults:
  - override /model: tiny
run:
  name: cocktail
  steps: 60
  eval_every: 20
tasks:
  sokoban:
    env: sokoban_brief
    env_args: {solution_steps: [1, 4]}
    rollout: {max_turns: 8}
    weight: 2.0
  lake:
    env: frozen_lake
    env_args: {size: 3}
    rollout: {max_turns: 6, history_turns: 0}
    schedule: linear
    final_weight: 2.0
    schedule_steps: 30
  bandit:
    env: bandit
    schedule: cosine
    final_weight: 0.0
    schedule_steps: 50
warm_start:
  steps: 400
  episodes_per_step: 12
  random_action_share: 0.7
rollout:
  groups_per_step: 16
  max_reply_tokens: 96
  temperature: 0.7
  max_staleness: 1
algo:
  kl_coef: 0.02
  aggregation: sequence_mean
  minibatch_episodes: 32
optim:
  schedule: linear
  decay_steps: 60
cluster:
  samplers: 1
eval:
  episodes: 64
  repeats: 4
  temperature: 0.7
