# @package _global_
defaults:
  - override /model: smollm2_135m
  - override /env: bandit
run:
  name: bandit_smollm2
  steps: 40
  eval_every: 5
  save_every: 20
  deterministic: true
env:
  prompt: bandit_answer_only
  chances: [0.8, 0.2]
rollout:
  groups_per_step: 16
  episodes_per_group: 4
  max_reply_tokens: 12
  require_think: false
eval:
  episodes: 256
  temperature: 1.0
