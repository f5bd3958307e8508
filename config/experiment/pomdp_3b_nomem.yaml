# @package _global_
# The control for pomdp_3b: the agent sees no earlier turn.
defaults: [pomdp_3b, _self_]
run:
  name: pomdp_3b_nomem
rollout:
  history_turns: 0
