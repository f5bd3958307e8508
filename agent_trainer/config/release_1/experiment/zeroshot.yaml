# @package _global_
defaults:
  - override /model: smollm2_135m
  - override /env: sokoban
  - override /cluster: inline
mode: eval
run:
  name: zeroshot
