# @package _global_
# Programming problems, judged by their pytest tests in a sandbox.
env:
  name: code
  id: agent_trainer/Code-v0
  data: null  # a JSONL, JSON, CSV or Parquet file, or a hub dataset's name; example is one built-in problem
  subset: null  # of a hub dataset that has several
  split: train  # of a hub dataset
  prompt: code  # or a Jinja template file
  sandbox: bubblewrap  # or none_i_accept_the_risk, which runs the model's code with all your rights
  python: null  # the interpreter in the sandbox, with its packages; null is the trainer's own
  seconds: 10  # for one run of the model's code
  memory_mb: 1024  # for all its processes together
  processes: 64  # and threads
rollout:
  max_turns: 3
  history_turns: null
