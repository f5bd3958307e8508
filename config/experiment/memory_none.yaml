# @package _global_
# The memory study's control: the agent sees no earlier turn.
defaults: [memory_turn, _self_]
run:
  name: memory_none
rollout:
  history_turns: 0
