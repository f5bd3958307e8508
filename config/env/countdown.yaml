# @package _global_
# Reach a target by arithmetic on some numbers.
env:
  name: countdown
  id: agent_trainer/Countdown-v0
  numbers: 3  # how many numbers a problem has; each must be used once
  max_number: 25  # the largest of the numbers; the smallest is 1
  prompt: countdown  # the prompt: countdown, or a Jinja template file
rollout:
  max_turns: 1
