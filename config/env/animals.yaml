# @package _global_
# Two arms with new names each time. The one that is an animal pays, and nothing says so.
env:
  name: animals
  id: agent_trainer/Animals-v0
  prompt: bandit_answer_only  # or bandit, or a Jinja template file
rollout:
  max_turns: 1
