# @package _global_
# Your own game of several players. Any other env.<key> is passed to it as an argument.
env:
  name: game
  id: null  # your game: a gymnasium id, package.module:Class or path/to/file.py:Class
rollout:
  max_turns: 100
  source: agent_trainer.recipes.matches:Matches
