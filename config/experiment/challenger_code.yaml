# @package _global_
# A model sets itself code problems. This needs a GPU, and bubblewrap.
# To evaluate it, set env.data and run.eval_every.
defaults:
  - /demo
  - override /model: qwen25_3b
  - override /env: code
  - override /sampler: auto
run:
  name: challenger_code
  eval_every: 0
challenger:
  kind: code
  task: null
  proposals_per_group: 8
  max_turns: 1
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
