# @package _global_
# A bandit whose two arms have new names each time. The arm that is an animal pays, and nothing says so.
env:
  name: animals
  id: agent_trainer/Animals-v0
  prompt: bandit_answer_only  # the prompt: bandit_answer_only, bandit, or a Jinja template file
rollout:
  max_turns: 1
