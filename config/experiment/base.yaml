# @package _global_
# Neutral settings for your own task: a pretrained model, no warm start and no lockstep.
# The learning rate suits SmolLM2, and is 1e-6 with a Qwen preset, so set optim.lr for another model.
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
