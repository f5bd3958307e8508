# @package _global_
# A bandit with two named arms, which are offered in a random order.
env:
  name: bandit
  id: agent_trainer/Bandit-v0
  arms: [Phoenix, Dragon]  # the names of the arms
  chances: [0.2, 0.8]  # each arm's chance of paying 1
  prompt: bandit  # the prompt: bandit, bandit_answer_only, or a Jinja template file
rollout:
  max_turns: 1
