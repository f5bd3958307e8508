# @package _global_
# What the demos change in experiment=base: short replies that think first, and one turn of history.
defaults:
  - /experiment/base
  - _self_
rollout:
  history_turns: 1
  max_reply_tokens: 256
  require_think: true
