# @package _global_
# What the demos change in experiment=base: short replies that think first, and one turn of history.
# They also keep to the native sampler, to fixed micro-batches, and to whole models in their checkpoints.
defaults:
  - /experiment/base
  - override /sampler: native
  - _self_
model:
  lora:
    adapter_only: false
rollout:
  history_turns: 1
  max_reply_tokens: 256
  require_think: true
learner:
  micro_batch_tokens: 4096
  recompute_activations: false
