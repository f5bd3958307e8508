# @package _global_
# Reach a target by arithmetic on some numbers.
env:
  name: countdown
  id: agent_trainer/Countdown-v0
  numbers: 3  # how many; each must be used once
  max_number: 25  # they are from 1 to this
  prompt: countdown  # or a Jinja template file
rollout:
  max_turns: 1
