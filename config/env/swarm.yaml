# @package _global_
# Outside agents claim episodes, call the gateway's OpenAI routes and report rewards.
env:
  name: swarm
  id: swarm
rollout:
  max_turns: 64  # replies that one episode may ask for
