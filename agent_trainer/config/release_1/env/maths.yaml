# @package _global_
env:
  name: maths
  id: agent_trainer/Maths-v0
  data: null
  subset: null
  split: train
  prompt: maths
rollout:
  max_turns: 1
