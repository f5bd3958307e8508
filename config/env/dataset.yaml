# @package _global_
# Your own rows, each with a prompt as text or as messages. Replies are free-form.
# A function is named as file.py:name or module:name. docs/hooks.md shows each kind.
env:
  name: dataset
  id: dataset
  data: null  # a JSONL, JSON, CSV or Parquet file, or a hub dataset's name
  prompt: null  # a text that makes each prompt from columns, as in "{question} Reply briefly."; null takes the column named prompt
  subset: null  # the subset to load, of a hub dataset that has several
  split: train  # the split to load, of a hub dataset
  eval_share: 0.1  # the share of the prompts that is held out for evaluation; their hashes choose them
  eval_data: null  # a test set to evaluate on; then all of env.data is trained on
  eval_split: null  # the split of a hub dataset to evaluate on, such as test; if null, env.eval_data gives its train split, or env.split if there is no env.data
  rewards: []  # functions that score a group's completions, in the shape that TRL uses
  reward_weights: null  # a weight for each reward function; null gives each the weight 1
  success_reward: null  # the name of the reward that decides success; null is the first one
  success_at: 1.0  # an episode succeeds if the deciding reward reaches this value; null reports no success
  tools: []  # typed functions with docstrings, which the model may call
  mcp_servers: []  # MCP servers whose tools it may call too: each an address, or a command that starts one
  environment_factory: null  # a class that is built for each episode, and whose public methods are tools
  rollout: null  # an async function that plays one row, in place of the built-in tool loop
rollout:
  max_turns: 16
  history_turns: null
  reply_format: raw
  require_think: false
  format_penalty: 0.0
  short_think_penalty: 0.0
