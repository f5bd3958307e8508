# @package _global_
# Neutral settings for your own task: a pretrained model, no warm start and no lockstep.
# The learning rate comes with the model's preset, so choose the model through model= or model.path.
defaults:
  - override /model: smollm2_135m
  - override /sampler: auto
run:
  name: base
model:
  lora:
    adapter_only: true
rollout:
  history_turns: null
  max_reply_tokens: 512
  require_think: false
learner:
  micro_batch_tokens: auto
  recompute_activations: auto
