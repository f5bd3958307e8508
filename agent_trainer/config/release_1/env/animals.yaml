# @package _global_
env:
  name: animals
  id: agent_trainer/Animals-v0
  prompt: bandit_answer_only
rollout:
  max_turns: 1
