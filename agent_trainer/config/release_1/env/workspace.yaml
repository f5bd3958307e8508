# @package _global_
env:
  name: workspace
  id: agent_trainer/Workspace-v0
  data: null
  subset: null
  split: train
  prompt: workspace
  sandbox: bubblewrap
  python: null
  seconds: 10
  memory_mb: 1024
  processes: 64
rollout:
  max_turns: 10
  history_turns: null
