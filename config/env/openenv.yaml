# @package _global_
# An OpenEnv server that you have started.
env:
  name: openenv
  made_by: envs.libraries.openenv:OpenEnvEnv
  id: null  # the server's address, as in http://127.0.0.1:8000
  sessions: 1  # the most episodes that run at once; raise it to the server's max_concurrent_envs
  options: {}  # arguments that are sent with each reset, beside the seed
rollout:
  reply_format: raw
