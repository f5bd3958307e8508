# @package _global_
# The recipe of pomdp_3b on Qwen2.5-14B-Instruct.
# The model still fits one 80 GB GPU, beside vLLM's copy of it.
defaults:
  - pomdp_3b
  - override /model: qwen25_14b
  - _self_
run:
  name: pomdp_14b
model:
  lora:
    adapter_only: true
