# @package _global_
# Maths problems with known answers, checked by math-verify.
env:
  name: maths
  id: agent_trainer/Maths-v0
  data: null  # a JSONL, JSON, CSV or Parquet file, or a hub dataset's name
  subset: null  # the subset to load, of a hub dataset that has several
  split: train  # the split to load, of a hub dataset
  prompt: maths  # the prompt: maths, or a Jinja template file
rollout:
  max_turns: 1
