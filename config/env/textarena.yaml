# @package _global_
# A game of the textarena package, for one player or for several.
env:
  name: textarena
  made_by: envs.libraries.textarena:TextArenaEnv
  id: null  # the game's name in TextArena, as in TicTacToe-v0
  players: null  # the number of players; null is the fewest that the game takes
  options: {}  # the game's own arguments, as in env.options.piles=[1,2,3]
rollout:
  reply_format: raw
  max_turns: 100
  source: agent_trainer.recipes.matches:Matches
