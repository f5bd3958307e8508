# @package _global_
# The same task with the full instructions, on a pretrained model, sized for a CPU.
defaults:
  - override /model: smollm2_135m
  - override /env: sokoban
run:
  name: pomdp_smollm2
  steps: 5
warm_start:
  steps: 30
  episodes_per_step: 2
rollout:
  groups_per_step: 2
  episodes_per_group: 4
  max_reply_tokens: 80
  temperature: 0.7
learner:
  micro_batch_tokens: 2048
eval:
  episodes: 16
