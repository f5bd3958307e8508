# @package _global_
defaults:
  - pomdp_3b
  - override /model: qwen25_7b
  - _self_
run:
  name: pomdp_7b
