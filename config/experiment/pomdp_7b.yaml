# @package _global_
# The recipe of pomdp_3b on Qwen2.5-7B-Instruct.
defaults:
  - pomdp_3b
  - override /model: qwen25_7b
  - _self_
run:
  name: pomdp_7b
