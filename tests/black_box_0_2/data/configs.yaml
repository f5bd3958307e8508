# What `--cfg job` printed in 0.2.0. A new command lists the values that differ from those of the
# command that it is `like`, and the keys of that one which do not apply. Values that name a private
# module are left out. A command that joins two presets pins both.
added_to_the_default:
  model.lora.adapter_only: false
  rollout.reply_format: answer
  rollout.source: null
  rollout.opponent: null
  rollout.eval_opponents: null
  rollout.max_processes: 64
  filter.scale_advantages: none
  algo.teacher: null
  sampler.cache_share: 0.0
  sampler.draft_tokens: null
  gateway.max_connections: 8192
  log.tensorboard: false
  log.profile_step: null
  check.episodes: 4
  diagnostics.information_every: 0
  diagnostics.information_pairs: 64
  diagnostics.information_turns: random
  diagnostics.gradients_every: 0
  diagnostics.gradient_buckets: 4
  replay.run: null
  replay.episode: null
  replay.continuations: 16
  replay.temperature: null
  replay.model: null
  replay.turn: null
  replay.action: null
  replay.reply: null
  replay.correct_map: false
  forked_rollouts: null
new_commands:
  experiment=base:
    like: ''
    set: {run.name: base, run.steps: 100, run.deterministic: false, model.path: HuggingFaceTB/SmolLM2-135M-Instruct,
      model.tiny: null, model.lora.adapter_only: true, env.prompt: full, warm_start.steps: 0,
      warm_start.lr: 0.0002, warm_start.random_action_share: 0.2, rollout.history_turns: null,
      rollout.max_reply_tokens: 512, rollout.require_think: false, rollout.groups_per_step: 8,
      rollout.temperature: 1.0, algo.kl_coef: 0.0, algo.aggregation: token_mean,
      algo.minibatch_episodes: null, optim.name: adamw, optim.lr: 5.0e-06, optim.critic_lr: 2.0e-05,
      optim.weight_decay: 0.0, optim.schedule: constant, optim.decay_steps: 100,
      learner.micro_batch_tokens: auto, learner.recompute_activations: auto, sampler.cache_share: 0.9}
    without: model.tiny.layers model.tiny.width model.tiny.heads
  experiment=base env=dataset env.data=rows.jsonl env.rewards=[mine.py:even]:
    like: experiment=base
    set: {env.name: dataset, env.id: dataset, env.data: rows.jsonl, env.subset: null,
      env.split: train, env.eval_share: 0.1, env.eval_data: null, env.eval_split: null,
      env.rewards: ['mine.py:even'], env.reward_weights: null, env.success_reward: null,
      env.success_at: 1.0, env.tools: [], env.mcp_servers: [], env.environment_factory: null,
      env.rollout: null, rollout.max_turns: 16, rollout.reply_format: raw, rollout.format_penalty: 0.0}
    without: env.size env.boxes env.view_radius env.solution_steps env.levels env.show_position
      env.actions_per_turn env.max_actions env.prompt env.map_reward env.remembered_map
  experiment=base env=game env.id=mine.py:Duel:
    like: experiment=base
    set: {env.name: game, env.id: 'mine.py:Duel', rollout.max_turns: 100}
    without: env.size env.boxes env.view_radius env.solution_steps env.levels env.show_position
      env.rewards env.actions_per_turn env.max_actions env.prompt env.map_reward env.remembered_map
      rollout.source
  experiment=base env=sokoban_three_way:
    like: experiment=base
    set: {env.size: 6, env.prompt: brief, env.held_out: validation}
  experiment=base env=textarena env.id=Nim-v0:
    like: experiment=base env=game env.id=mine.py:Duel
    set: {env.name: textarena, env.id: Nim-v0, env.players: null, rollout.reply_format: raw}
  experiment=base env=verifiers env.id=my-questions:
    like: experiment=base env=game env.id=mine.py:Duel
    set: {env.name: verifiers, env.id: my-questions, rollout.max_turns: 64, rollout.source: null}
  experiment=pomdp_14b:
    like: experiment=base
    set: {run.name: pomdp_14b, run.steps: 150, run.save_every: 20, run.eval_every: 20,
      model.path: Qwen/Qwen2.5-14B-Instruct, model.dtype: bfloat16, model.lora.rank: 8,
      model.lora.alpha: 64, warm_start.lr: 1.0e-05, rollout.episodes_per_group: 32,
      rollout.max_turns: 30, rollout.history_turns: 1, rollout.max_reply_tokens: 256,
      rollout.require_think: true, rollout.short_think_penalty: -0.3, filter.strategy: top_p,
      filter.value: 0.4, algo.kl_coef: 0.01, algo.entropy_coef: 0.01, algo.minibatch_episodes: 64,
      optim.lr: 1.0e-06, optim.critic_lr: 1.0e-05, learner.micro_batch_tokens: 16384,
      learner.recompute_activations: true, sampler.cache_mb: 8192.0}
  experiment=pomdp_smollm2_learn:
    like: experiment=base
    set: {run.name: pomdp_smollm2_learn, run.steps: 2, run.save_every: 1, run.eval_every: 2,
      env.prompt: brief, warm_start.steps: 320, warm_start.episodes_per_step: 2,
      warm_start.lr: 0.0003, warm_start.random_action_share: 0.1, rollout.episodes_per_group: 4,
      rollout.max_reply_tokens: 80, rollout.require_think: true, rollout.groups_per_step: 4,
      rollout.temperature: 0.7, rollout.max_concurrent_episodes: 32, algo.aggregation: sequence_mean,
      learner.micro_batch_tokens: 2048, learner.recompute_activations: false,
      sampler.cache_mb: 3072.0, sampler.cache_share: 0.0, eval.episodes: 96}
  experiment=base env=gem env.id=game:Sudoku-v0-easy algo=distill algo.teacher.path=big:
    like: experiment=base env=game env.id=mine.py:Duel
    set: {env.name: gem, env.id: 'game:Sudoku-v0-easy', rollout.reply_format: raw,
      rollout.format_penalty: 0.0, rollout.source: null, algo.teacher.path: big,
      algo.teacher.weight: 1.0, algo.teacher.reward_weight: 0.0}
    without: algo.advantage algo.teacher
  experiment=base env=gymnasium env.id=Taxi-v4 algo=forked:
    like: experiment=base env=game env.id=mine.py:Duel
    set: {env.name: gymnasium, env.id: Taxi-v4, rollout.max_turns: 50, rollout.reply_format: raw,
      rollout.source: null, algo.aggregation: constant, forked_rollouts.rule: random,
      forked_rollouts.last_turn: 6, forked_rollouts.points: 1, forked_rollouts.branches: 1,
      forked_rollouts.levels: 1}
    without: algo.advantage forked_rollouts
  experiment=base env=minigrid env.id=BabyAI-GoToRedBall-v0 model=qwen35_4b:
    like: experiment=base env=game env.id=mine.py:Duel
    set: {env.name: minigrid, env.id: BabyAI-GoToRedBall-v0, rollout.max_turns: 50,
      rollout.source: null, model.path: Qwen/Qwen3.5-4B, model.dtype: bfloat16,
      warm_start.lr: 1.0e-05, optim.lr: 1.0e-06, optim.critic_lr: 1.0e-05}
  experiment=base env=openenv env.id=http://127.0.0.1:9 model=qwen3_30b_a3b:
    like: experiment=base env=game env.id=mine.py:Duel
    set: {env.name: openenv, env.id: 'http://127.0.0.1:9', env.sessions: 1, rollout.max_turns: 15,
      rollout.reply_format: raw, rollout.source: null, model.path: Qwen/Qwen3-30B-A3B-Instruct-2507,
      model.dtype: bfloat16, warm_start.lr: 1.0e-05, optim.lr: 1.0e-06, optim.critic_lr: 1.0e-05}
  experiment=base env=textworld env.id=tw-coin_collector model=qwen3_4b:
    like: experiment=base env=game env.id=mine.py:Duel
    set: {env.name: textworld, env.id: tw-coin_collector, env.games: 50, env.show_commands: true,
      rollout.max_turns: 50, rollout.source: null, model.path: Qwen/Qwen3-4B-Instruct-2507,
      model.dtype: bfloat16, warm_start.lr: 1.0e-05, optim.lr: 1.0e-06, optim.critic_lr: 1.0e-05}
  experiment=tictactoe sampler=auto:
    like: ''
    set: {run.name: tictactoe, run.steps: 100, run.eval_every: 50, env.name: textarena,
      env.id: TicTacToe-v0, env.players: null, warm_start.steps: 150, warm_start.random_action_share: 0.2,
      rollout.episodes_per_group: 64, rollout.max_turns: 100, rollout.history_turns: 0,
      rollout.max_reply_tokens: 8, rollout.reply_format: raw, rollout.groups_per_step: 2,
      rollout.temperature: 1.0, algo.kl_coef: 0.15, algo.aggregation: token_mean,
      algo.minibatch_episodes: 64, optim.decay_steps: 100, eval.episodes: 1000,
      sampler.cache_share: 0.9}
    without: env.size env.boxes env.view_radius env.solution_steps env.levels env.show_position
      env.rewards env.actions_per_turn env.max_actions env.prompt env.map_reward env.remembered_map
      rollout.source
