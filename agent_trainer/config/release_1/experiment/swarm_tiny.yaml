# @package _global_
defaults:
  - override /model: tiny
run:
  name: swarm_tiny
  steps: 24
  eval_every: 8
tasks:
  digits:
    env: swarm
    weight: 3.0
    schedule: linear
    final_weight: 0.0
    schedule_steps: 16
  letters:
    env: swarm
    schedule: linear
    final_weight: 4.0
    schedule_steps: 16
rollout:
  groups_per_step: 4
  max_reply_tokens: 8
  max_context_tokens: 256
optim:
  name: adamw
  lr: 5.0e-3
eval:
  temperature: 1.0
