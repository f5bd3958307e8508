# @package _global_
# A gymnasium environment with discrete actions, in text.
env:
  name: gymnasium
  made_by: envs.libraries.discrete:DiscreteEnv
  id: null  # the environment's name in gymnasium, as in Blackjack-v1 or Taxi-v4
  options: {}  # the environment's own arguments
rollout:
  reply_format: raw  # the view finds the answer itself, and moves at random if there is none
  max_turns: 50
