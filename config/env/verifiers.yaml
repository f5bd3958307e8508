# @package _global_
# An environment of the verifiers package, which you have installed.
env:
  name: verifiers
  made_by: agent_trainer.recipes.verifiers_taskset:VerifiersTaskset
  id: null  # the environment's name, as in my-environment, or its .py file
  options: {}  # the arguments of its load_environment
rollout:
  max_turns: 64
  history_turns: null
