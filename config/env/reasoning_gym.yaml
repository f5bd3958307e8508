# @package _global_
# A generator of the reasoning-gym package.
env:
  name: reasoning_gym
  id: agent_trainer/ReasoningGym-v0
  generator: chain_sum  # the generator's name in reasoning-gym
  options: {}  # the generator's own settings, as in env.options.max_terms=3
  prompt: question  # the prompt: question, or a Jinja template file
rollout:
  max_turns: 1
