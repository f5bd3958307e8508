# @package _global_
# Games of the textworld package.
env:
  name: textworld
  made_by: envs.libraries.textworld:TextWorldEnv
  id: null  # a challenge such as tw-coin_collector, a game's file, or a folder of games
  games: 50  # the number of games that a challenge generates; every fifth is held out
  options: {}  # a challenge's own settings, as in env.options.level=5
  show_commands: true  # whether each observation lists the admissible commands
rollout:
  max_turns: 50
