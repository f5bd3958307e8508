defaults:
  - _self_
  - model: tiny
  - env: sokoban
  - algo: grpo
  - sampler: native
  - cluster: ray
  - experiment: pomdp_tiny
mode: train
tasks: {}
challenger: null
skill: null
run:
  name: run
  dir: null
  seed: 0
  steps: 100
  save_every: 10
  eval_every: 10
  keep_last: 2
  keep_every: 0
  fork_from: null
  deterministic: false
  stop_on_collapse: false
model:
  path: null
  tiny: null
  device: auto
  dtype: float32
  lora:
    rank: 0
    alpha: 16
  chat_template: null
  template_args: {}
warm_start:
  steps: 0
  data: null
  episodes_per_step: 8
  lr: 1.0e-5
  random_action_share: 0.2
rollout:
  groups_per_step: 8
  episodes_per_group: 8
  max_turns: 15
  history_turns: 1
  max_reply_tokens: 256
  max_context_tokens: 4096
  temperature: 1.0
  require_think: true
  format_penalty: -0.5
  short_think_penalty: 0.0
  max_concurrent_episodes: 256
  env_timeout_seconds: 60
  task_timeout_seconds: 1800
  max_staleness: 0
  publish_every: 1
  oversampling: null
  max_regenerations: 2
  continue_replies: true
  carry_episodes: true
filter:
  strategy: none
  value: 1.0
  score: std
  prefer: largest
  softmax: false
  resample_rounds: 0
algo:
  advantage: grpo
  critic: null
  gigpo: null
  surrogate: clipped
  sapo_tau: [1.0, 1.05]
  clip_low: 0.2
  clip_high: 0.28
  kl_coef: 0.0
  entropy_coef: 0.0
  aggregation: token_mean
  minibatch_episodes: null
  epochs: 1
correction:
  level: auto
  mode: truncate
  bounds: [0.0, 2.0]
  veto: null
optim:
  name: adamw
  lr: 1.0e-6
  critic_lr: 1.0e-5
  weight_decay: 0.0
  max_grad_norm: 1.0
  warmup_steps: 0
  schedule: constant
  decay_steps: 100
  final_lr_share: 0.1
learner:
  packing: tree
  micro_batch_tokens: 4096
  recompute_activations: false
gateway:
  host: 127.0.0.1
  port: 8000
  collection: finish_enough_tasks
  episode_timeout_seconds: 240
  client_timeout_seconds: 600
  max_open_episodes: 1024
  max_queued_groups: 1024
  max_body_mb: 32
collect:
  shards: 1
  shard: 0
  skip_ids: null
eval:
  episodes: 256
  repeats: 1
  capacity_share: null
  temperature: 0.0
  agent: model
log:
  wandb: disabled
  wandb_project: agent-trainer
  token_ids: false
  report: true
check:
  device_gb: null
  fetch_model: false
