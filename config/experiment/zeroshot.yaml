# @package _global_
# No training: a pretrained model plays POMDP Sokoban from the full instructions.
defaults:
  - /demo
  - override /model: smollm2_135m
  - override /env: sokoban
  - override /cluster: inline
mode: eval
run:
  name: zeroshot
