# @package _global_
env:
  name: bandit
  id: agent_trainer/Bandit-v0
  arms: [Phoenix, Dragon]
  chances: [0.2, 0.8]
  prompt: bandit
rollout:
  max_turns: 1
