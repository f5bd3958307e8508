# @package _global_
# Programming problems, judged by their pytest tests in a sandbox.
env:
  name: code
  id: agent_trainer/Code-v0
  data: null  # a JSONL, JSON, CSV or Parquet file, or a hub dataset's name; example is one built-in problem
  subset: null  # the subset to load, of a hub dataset that has several
  split: train  # the split to load, of a hub dataset
  prompt: code  # the prompt: code, or a Jinja template file
  sandbox: bubblewrap  # bubblewrap, or none_i_accept_the_risk, which runs the model's code with all your rights
  python: null  # the interpreter in the sandbox, with its packages; null is the trainer's own
  seconds: 10  # the time limit of one run of the model's code
  memory_mb: 1024  # the memory limit of all its processes together
  processes: 64  # the most processes and threads that it may have
rollout:
  max_turns: 3
  history_turns: null
