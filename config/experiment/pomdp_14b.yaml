# @package _global_
# pomdp_3b on a model that still fits one 80 GB GPU, beside vLLM's copy of it.
defaults:
  - pomdp_3b
  - override /model: qwen25_14b
  - _self_
run:
  name: pomdp_14b
model:
  lora:
    adapter_only: true
