# The names that the manual of 0.2.0 made public, with the members that it described.
# A default of `...` may have any value.
# The first suite calls only a part of the client, so all of it is here.
agent_trainer:advantage:
  call: (*, batch)
agent_trainer:derive_seed:
  call: (*names)
agent_trainer:evaluate:
  call: (*overrides, dataset=..., eval_dataset=..., rewards=..., tools=..., environment_factory=...,
    rollout=..., env=..., source=..., advantage=..., loss=..., model=..., config_dir=..., resume=...)
agent_trainer:evaluate_async:
  call: async (*overrides, dataset=..., eval_dataset=..., rewards=..., tools=..., environment_factory=...,
    rollout=..., env=..., source=..., advantage=..., loss=..., model=..., config_dir=..., resume=...)
agent_trainer:loss:
  call: (*, skips_zero_advantages=False, needs_reference=False, needs_privileged=False)
agent_trainer:open_run:
  call: (path)
agent_trainer:open_run_async:
  call: async (path)
agent_trainer:pass_rate:
  call: (episodes)
agent_trainer:replay:
  call: (run, episode, *overrides, dataset=..., eval_dataset=..., rewards=..., tools=..., environment_factory=...,
    rollout=..., env=..., source=..., advantage=..., loss=..., model=..., config_dir=..., resume=...)
agent_trainer:replay_async:
  call: async (run, episode, *overrides, dataset=..., eval_dataset=..., rewards=..., tools=..., environment_factory=...,
    rollout=..., env=..., source=..., advantage=..., loss=..., model=..., config_dir=..., resume=...)
agent_trainer:together:
  call: async (coroutines)
agent_trainer:tool_schema:
  call: (tool)
agent_trainer:train:
  call: (*overrides, dataset=..., eval_dataset=..., rewards=..., tools=..., environment_factory=...,
    rollout=..., env=..., source=..., advantage=..., loss=..., model=..., config_dir=..., resume=...)
agent_trainer:train_async:
  call: async (*overrides, dataset=..., eval_dataset=..., rewards=..., tools=..., environment_factory=...,
    rollout=..., env=..., source=..., advantage=..., loss=..., model=..., config_dir=..., resume=...)
agent_trainer:Advantage: {}
agent_trainer:AdvantageBatch:
  attributes: groups settings
  methods:
    log_metric: (name, value)
    values: async ()
    logprobs: async (model='policy')
agent_trainer:Branch:
  call: (episode, turn, replies=..., start='', fresh_luck=False)
  attributes: episode turn replies start fresh_luck shared_turns
agent_trainer:Chance:
  attributes: success low high score score_low score_high continuations failed
agent_trainer:Change:
  attributes: what turn changed unchanged difference low high
agent_trainer:Config:
  attributes: mode tasks env run model warm_start rollout filter algo correction optim learner gateway
    collect eval log diagnostics replay check sampler cluster
agent_trainer:Endpoint:
  attributes: base_url api_key
agent_trainer:Episode:
  call: (id, problem_id, turns, end_reason, success=None, error=None, outcome=None)
  attributes: id problem_id turns end_reason success error outcome last_info reset_seed reset_options
    role_returns metrics unjudged trimmed walkover random_seed opponents parent_id shared_turns score
    failed
  methods:
    as_role: (role)
agent_trainer:FrozenModelSettings:
  attributes: path backend base_url temperature max_reply_tokens
  methods:
    named: (name, **settings)
agent_trainer:Group:
  call: (id, task, episodes, set_aside=False, followers=..., notes=...)
  attributes: id task episodes set_aside followers notes completed version
  methods:
    roots: ()
    turn_owners: ()
    by_role: ()
agent_trainer:HookError: {}
agent_trainer:Judge:
  call: (rubric, model, *, rank=False, columns=..., name='judge', top_score=10, concurrency=16, timeout_seconds=120,
    max_reply_tokens=1024)
  attributes: rank columns name top_score concurrency timeout_seconds
  methods:
    open: (task)
agent_trainer:LimitReached:
  attributes: reason
agent_trainer:Loss: {}
agent_trainer:LossInputs:
  attributes: logprobs old_logprobs advantages entropy lengths settings reference_logprobs privileged_logprobs
  methods:
    log_metric: (name, values)
agent_trainer:McpServer:
  call: (server)
  methods:
    connect: ()
agent_trainer:Model:
  attributes: version
agent_trainer:Opening:
  attributes: problem_id system_prompt observation text
agent_trainer:Opponent:
  attributes: name
agent_trainer:Outcome:
  call: (reward=..., success=..., turn_rewards=..., role_rewards=..., metrics=..., info=...)
  attributes: reward success turn_rewards role_rewards metrics info
agent_trainer:Player: {}
agent_trainer:Policy:
  attributes: turns
  methods:
    chat: async (messages, tools=..., *, stop=..., max_tokens=..., role=..., schema=..., tool_choice='auto')
    serve: ()
    write: (messages, reply, tools=...)
    prompt_ids: (messages, tools=...)
    annotate: (**fields)
agent_trainer:Problem:
  call: (id, seed, options)
  attributes: id seed options
agent_trainer:Problems:
  attributes: count
  methods:
    evaluation: (index)
    training: (index, stream='rl')
agent_trainer:Replay:
  attributes: episode kind step before after lost_at change model temperature notes checksum
agent_trainer:Reward: {}
agent_trainer:RewardFactory:
  methods:
    open: (task)
agent_trainer:Rollout: {}
agent_trainer:Run:
  attributes: path model_path metrics config
  methods:
    turns: (step=..., *, evaluation=False)
agent_trainer:Source:
  attributes: task bank step_line baseline_labels skips_repeats
  methods:
    prepare: async ()
    group: async (index)
    demonstration: async (name, problem, seed)
    evaluate: async (name, problem, seed)
    replay: async (problem, seeds, branch)
    baselines: ()
    metrics: ()
    state_dict: ()
    load_state_dict: (state)
agent_trainer:Task:
  attributes: name prefix problems seed players limits settings config
  methods:
    play: async (problem, seeds, *, evaluation=False, model=..., edit=..., opponents=..., agent=...,
      branch=...)
    policy: (seed, *, evaluation=False, model=...)
    opening: async (problem)
    can: (method)
    add_frozen_model: (key, settings, *, timeout_seconds=...)
    open_opponent: async (name)
    open_variant: async (name, env_id, **limits)
    demonstrate: async (name, problem, seed)
agent_trainer:Taskset:
  methods:
    rows: ()
    eval_rows: ()
    play: async (problem, policy)
agent_trainer:Tool: {}
agent_trainer:Toolbox:
  methods:
    connect: ()
agent_trainer:Turn:
  attributes: prompt output prompt_ids reply_ids logprobs versions finish_reason action reward_breakdown
    info advantages reference_logprobs privileged_ids sent_action role rewound_to grammar failure_cause
    reward
  methods:
    staleness: (version)
agent_trainer:UserError: {}
agent_trainer.client:Swarm:
  call: (url='http://127.0.0.1:8000', task=..., *, token=..., retries=120, episode_timeout_seconds=...,
    active=True)
  methods:
    status: ()
    episode: (problem_id, evaluation=False)
    agree: ()
    run: (play, problems, *, repeats=..., workers=16, attempts=3, evaluation=False)
    train: (play, problems, held_out=..., *, eval_repeats=1, workers=16, attempts=3)
agent_trainer.client:Episode:
  attributes: problem_id evaluation id base_url api_key reward recorded reason
  methods:
    end: (reward, success=..., metadata=..., metrics=...)
    abort: ()
    can_continue: ()
agent_trainer.client:overflowed:
  call: (reply)
envs.base:StepResult: {}
envs.base:reply:
  call: (thought, action)
envs.base:check_count:
  call: (name, value, least)
envs.base:wanted_split:
  call: (options)
envs.base:split_of_digest:
  call: (digest)
envs.base:draw_in_split:
  call: (draw, text, options)
envs.libraries:require:
  call: (module, extra)
envs.libraries:without_reasoning:
  call: (reply)
