# @package _global_
defaults: [memory_turn, _self_]
run:
  name: memory_none
rollout:
  history_turns: 0
