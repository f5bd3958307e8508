# @package _global_
env:
  name: code
  id: agent_trainer/Code-v0
  data: null
  subset: null
  split: train
  prompt: code
  sandbox: bubblewrap
  python: null
  seconds: 10
  memory_mb: 1024
  processes: 64
rollout:
  max_turns: 3
  history_turns: null
