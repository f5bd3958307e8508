# @package _global_
env:
  name: reasoning_gym
  id: agent_trainer/ReasoningGym-v0
  generator: chain_sum
  options: {}
  prompt: question
rollout:
  max_turns: 1
