# @package _global_
# Two named arms, offered in a random order.
env:
  name: bandit
  id: agent_trainer/Bandit-v0
  arms: [Phoenix, Dragon]  # their names
  chances: [0.2, 0.8]  # that each pays 1
  prompt: bandit  # or bandit_answer_only, or a Jinja template file
rollout:
  max_turns: 1
