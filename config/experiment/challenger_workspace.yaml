# @package _global_
# A model sets itself tasks in a shell. This needs a GPU, and bubblewrap.
# To evaluate it, set env.data and run.eval_every.
defaults:
  - /demo
  - override /model: qwen25_3b
  - override /env: workspace
  - override /sampler: auto
run:
  name: challenger_workspace
  eval_every: 0
challenger:
  kind: workspace
  task: null
  proposals_per_group: 8
  max_turns: 12
  target_pass_rate: 0.2
  tolerance: 0.3
  pass_band: [0.0, 1.0]
env:
  data: example
rollout:
  max_reply_tokens: 1024
  max_context_tokens: 8192
  require_think: false
algo:
  aggregation: sequence_mean
learner:
  recompute_activations: true
