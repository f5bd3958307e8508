# @package _global_
# A pretrained model learns POMDP Sokoban on two CPU cores, and writes its map in every reply.
# Arithmetic is the limit there, so the instructions take one line, and the whole history stays in
# the prompt: an episode is then one sequence, and each of its tokens is computed once.
defaults:
  - /demo
  - override /model: smollm2_135m
  - override /env: sokoban_brief
run:
  name: pomdp_smollm2_learn
  steps: 2
  save_every: 1
  eval_every: 2
model:
  lora:
    adapter_only: true
warm_start:
  steps: 320
  episodes_per_step: 2
  lr: 3.0e-4
  random_action_share: 0.1
rollout:
  groups_per_step: 4
  episodes_per_group: 4
  history_turns: null
  max_reply_tokens: 80
  temperature: 0.7
  max_concurrent_episodes: 32  # so that their histories fit the cache, and none is computed twice
sampler:
  cache_mb: 3072
algo:
  aggregation: sequence_mean  # under token_mean, long failures outweigh short wins
learner:
  micro_batch_tokens: 2048
eval:
  episodes: 96
