# @package _global_
defaults: [pomdp_3b, _self_]
run:
  name: pomdp_3b_nomem
rollout:
  history_turns: 0
