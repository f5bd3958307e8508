# @package _global_
env:
  name: countdown
  id: agent_trainer/Countdown-v0
  numbers: 3
  max_number: 25
  prompt: countdown
rollout:
  max_turns: 1
