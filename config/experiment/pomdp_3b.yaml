# @package _global_
# Qwen2.5-3B-Instruct learns POMDP Sokoban on one 80 GB GPU.
# This is RAGEN's recipe, but with the previous turn in the prompt.
defaults:
  - /demo
  - override /model: qwen25_3b
  - override /env: sokoban
  - override /sampler: auto
run:
  name: pomdp_3b
  steps: 150
  save_every: 20
  eval_every: 20
model:
  lora:
    rank: 8
    alpha: 64
rollout:
  groups_per_step: 8
  episodes_per_group: 32
  max_turns: 30
  short_think_penalty: -0.3
filter:
  strategy: top_p
  value: 0.4
algo:
  kl_coef: 0.01
  entropy_coef: 0.01
  minibatch_episodes: 64
learner:
  micro_batch_tokens: 16384
  recompute_activations: true
sampler:
  cache_mb: 8192
