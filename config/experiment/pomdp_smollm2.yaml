# @package _global_
# POMDP Sokoban with the full instructions, on a pretrained model. It is sized for two CPU cores,
# where it shows the machinery and is too short to learn the game: raise the counts on a GPU.
defaults:
  - /demo
  - override /model: smollm2_135m
  - override /env: sokoban
run:
  name: pomdp_smollm2
  steps: 3
warm_start:
  steps: 12
  episodes_per_step: 1
rollout:
  groups_per_step: 1
  episodes_per_group: 4
  max_reply_tokens: 80
  temperature: 0.7
learner:
  recompute_activations: true
  micro_batch_tokens: 6144  # fewer trees, each of which computes the long system prompt
eval:
  episodes: 8
