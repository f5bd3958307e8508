# @package _global_
# An environment of the gem-llm package.
env:
  name: gem
  made_by: envs.libraries.gem:GemEnv
  id: null  # the environment's name in GEM, as in game:Sudoku-v0-easy
  options: {}  # the environment's own arguments
rollout:
  reply_format: raw
  max_turns: 100
  format_penalty: 0.0  # GEM has its own
