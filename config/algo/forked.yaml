# @package _global_
# Forked rollouts: episodes branch at chosen turns, and a turn is judged by its own continuations.
algo:
  advantage: agent_trainer.recipes.forked_rollouts.advantage:from_branches
  aggregation: constant  # the others divide by a number of tokens, which depends on the outcomes
forked_rollouts:
  rule: random  # where to fork: at random turns, at the least likely replies (surprise), or at random in lost episodes only (lost)
  last_turn: 6  # the latest turn at which an episode may fork; the earliest is turn 1
  points: 1  # the number of turns at which each episode forks
  branches: 1  # new episodes at each fork
  levels: 1  # rounds of forking: at 2 the branches fork too, and so on
