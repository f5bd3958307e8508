# What `--cfg job` printed in the first release. Each command lists the values that differ from
# the default's, and the default's keys that it does not have.
default:
  mode: train
  run: {name: pomdp_tiny, dir: null, seed: 0, steps: 80, save_every: 10, eval_every: 10, keep_last: 2,
    keep_every: 0, fork_from: null, deterministic: true, stop_on_collapse: false}
  model: {path: null, tiny.layers: 3, tiny.width: 64, tiny.heads: 4, device: auto, dtype: float32,
    lora.rank: 0, lora.alpha: 16, chat_template: null}
  env:
    name: sokoban
    id: agent_trainer/Sokoban-v0
    size: 5
    boxes: 1
    view_radius: 1
    solution_steps: [4, 8]
    levels: null
    show_position: true
    rewards: pomdp
    actions_per_turn: 1
    max_actions: null
    prompt: brief
    map_reward: 0.0
    remembered_map: intact
  warm_start: {steps: 400, episodes_per_step: 8, lr: 0.005, random_action_share: 0.7, data: null}
  rollout: {episodes_per_group: 8, max_turns: 15, history_turns: 1, max_reply_tokens: 96, max_context_tokens: 4096,
    require_think: true, format_penalty: -0.5, short_think_penalty: 0.0, oversampling: null, groups_per_step: 16,
    temperature: 0.7, max_concurrent_episodes: 256, env_timeout_seconds: 60.0, task_timeout_seconds: 1800.0,
    max_staleness: 0, publish_every: 1, max_regenerations: 2, continue_replies: true, carry_episodes: true}
  filter: {strategy: none, value: 1.0, score: std, prefer: largest, softmax: false, resample_rounds: 0}
  algo:
    advantage: grpo
    critic: null
    gigpo: null
    surrogate: clipped
    sapo_tau: [1.0, 1.05]
    clip_low: 0.2
    clip_high: 0.28
    kl_coef: 0.02
    entropy_coef: 0.0
    aggregation: sequence_mean
    minibatch_episodes: 32
    epochs: 1
  correction:
    level: auto
    mode: truncate
    bounds: [0.0, 2.0]
    veto: null
  optim: {name: muon, lr: 0.0008, critic_lr: 0.001, weight_decay: 0.2, max_grad_norm: 1.0, warmup_steps: 0,
    schedule: linear, decay_steps: 80, final_lr_share: 0.1}
  learner: {packing: tree, micro_batch_tokens: 4096, recompute_activations: false}
  sampler: {backend: native, max_batch_replies: 256, cache_mb: 2048.0, tensor_parallel: 1, base_url: null,
    retries: 5}
  cluster: {backend: ray, threads: null, learners: 1, samplers: 0, address: null, interface: null,
    rendezvous_port: null}
  gateway: {host: 127.0.0.1, port: 8000, collection: finish_enough_tasks, episode_timeout_seconds: 240.0,
    client_timeout_seconds: 600.0, max_open_episodes: 1024, max_queued_groups: 1024, max_body_mb: 32.0}
  challenger: null
  skill: null
  collect: {shards: 1, shard: 0, skip_ids: null}
  eval: {episodes: 256, temperature: 0.0, agent: model, repeats: 1, capacity_share: null}
  log: {wandb: disabled, wandb_project: agent-trainer, token_ids: false, report: true}
  check: {device_gb: null, fetch_model: false}
commands:
  algo=bnpo:
    set:
      algo: {aggregation: token_mean}
  algo=dapo:
    set:
      filter: {resample_rounds: 3}
      algo: {kl_coef: 0.0, aggregation: token_mean}
  algo=dr_grpo:
    set:
      algo: {advantage: dr_grpo, kl_coef: 0.0, aggregation: constant}
  algo=gigpo:
    set:
      algo: {advantage: gigpo, gigpo.gamma: 0.95, gigpo.step_weight: 1.0}
    without: algo.gigpo
  algo=grpo:
    set: {}
  algo=gspo:
    set:
      algo: {surrogate: gspo, clip_low: 0.0003, clip_high: 0.0004}
  algo=opsd experiment=skill skill.reflexion=true:
    set:
      run: {name: skill, steps: 24, save_every: 12, eval_every: 8, deterministic: false}
      model: {path: HuggingFaceTB/SmolLM2-135M-Instruct, tiny: null}
      env: {name: animals, id: agent_trainer/Animals-v0, prompt: bandit_answer_only}
      warm_start: {steps: 10, lr: 0.0001, random_action_share: 0.2}
      rollout: {episodes_per_group: 4, max_turns: 1, max_reply_tokens: 24, require_think: false, groups_per_step: 12,
        temperature: 1.0}
      algo: {surrogate: opsd, kl_coef: 0.0, aggregation: token_mean, minibatch_episodes: null}
      optim: {name: adamw, lr: 1.0e-05, critic_lr: 2.0e-05, weight_decay: 0.0, schedule: constant,
        decay_steps: 100}
      skill: {style: freeform, attempts: 4, length_penalty: 0.0, reflexion: true, placebo: 'Read the
          problem with care, and check your answer.', min_gain: 0.25, max_characters: 2000, executor.path: HuggingFaceTB/SmolLM2-135M-Instruct,
        executor.backend: native, executor.base_url: null, executor.temperature: 0.0, executor.max_reply_tokens: 12,
        teacher.path: null, teacher.backend: native, teacher.base_url: null, teacher.temperature: 0.0,
        teacher.max_reply_tokens: 256}
      eval: {episodes: 128}
    without: model.tiny.layers model.tiny.width model.tiny.heads env.size env.boxes env.view_radius
      env.solution_steps env.levels env.show_position env.rewards env.actions_per_turn env.max_actions
      env.map_reward env.remembered_map skill
  algo=ppo:
    set:
      algo: {advantage: gae, critic.gamma: 1.0, critic.lam: 1.0, critic.turn_gamma: null, critic.warmup_steps: 0}
    without: algo.critic
  algo=starpo_s:
    set:
      filter: {strategy: top_fraction, value: 0.25}
      algo: {kl_coef: 0.0}
  cluster=inline:
    set:
      cluster: {backend: inline}
  cluster=ray:
    set: {}
  env=animals:
    set:
      env: {name: animals, id: agent_trainer/Animals-v0, prompt: bandit_answer_only}
      rollout: {max_turns: 1}
    without: env.size env.boxes env.view_radius env.solution_steps env.levels env.show_position env.rewards
      env.actions_per_turn env.max_actions env.map_reward env.remembered_map
  env=atropos warm_start.steps=0:
    set:
      env: {name: atropos, id: atropos}
      warm_start: {steps: 0}
      rollout: {max_turns: 64}
    without: env.size env.boxes env.view_radius env.solution_steps env.levels env.show_position env.rewards
      env.actions_per_turn env.max_actions env.prompt env.map_reward env.remembered_map
  env=bandit:
    set:
      env:
        name: bandit
        id: agent_trainer/Bandit-v0
        arms: [Phoenix, Dragon]
        chances: [0.2, 0.8]
        prompt: bandit
      rollout: {max_turns: 1}
    without: env.size env.boxes env.view_radius env.solution_steps env.levels env.show_position env.rewards
      env.actions_per_turn env.max_actions env.map_reward env.remembered_map
  env=code:
    set:
      env: {name: code, id: agent_trainer/Code-v0, data: null, subset: null, split: train, prompt: code,
        sandbox: bubblewrap, python: null, seconds: 10, memory_mb: 1024, processes: 64}
      rollout: {max_turns: 3, history_turns: null}
    without: env.size env.boxes env.view_radius env.solution_steps env.levels env.show_position env.rewards
      env.actions_per_turn env.max_actions env.map_reward env.remembered_map
  env=countdown:
    set:
      env: {name: countdown, id: agent_trainer/Countdown-v0, numbers: 3, max_number: 25, prompt: countdown}
      rollout: {max_turns: 1}
    without: env.size env.boxes env.view_radius env.solution_steps env.levels env.show_position env.rewards
      env.actions_per_turn env.max_actions env.map_reward env.remembered_map
  env=custom env.id=user_envs.py:Climb:
    set:
      env: {name: custom, id: 'user_envs.py:Climb'}
    without: env.size env.boxes env.view_radius env.solution_steps env.levels env.show_position env.rewards
      env.actions_per_turn env.max_actions env.prompt env.map_reward env.remembered_map
  env=frozen_lake:
    set:
      env: {name: frozen_lake, id: agent_trainer/FrozenLake-v0, size: 4, ice_share: 0.8, slip_chance: 0.0,
        prompt: frozen_lake}
    without: env.boxes env.view_radius env.solution_steps env.levels env.show_position env.rewards
      env.actions_per_turn env.max_actions env.map_reward env.remembered_map
  env=maths:
    set:
      env: {name: maths, id: agent_trainer/Maths-v0, data: null, subset: null, split: train, prompt: maths}
      rollout: {max_turns: 1}
    without: env.size env.boxes env.view_radius env.solution_steps env.levels env.show_position env.rewards
      env.actions_per_turn env.max_actions env.map_reward env.remembered_map
  env=reasoning_gym:
    set:
      env: {name: reasoning_gym, id: agent_trainer/ReasoningGym-v0, generator: chain_sum, prompt: question}
      rollout: {max_turns: 1}
    without: env.size env.boxes env.view_radius env.solution_steps env.levels env.show_position env.rewards
      env.actions_per_turn env.max_actions env.map_reward env.remembered_map
  env=sokoban:
    set:
      env: {prompt: full}
  env=sokoban_brief:
    set: {}
  env=sokoban_classic:
    set:
      env:
        name: sokoban_classic
        size: 6
        view_radius: null
        solution_steps: [1, 10]
        rewards: classic
        actions_per_turn: 2
        max_actions: 10
        prompt: full
  env=swarm warm_start.steps=0:
    set:
      env: {name: swarm, id: swarm}
      warm_start: {steps: 0}
      rollout: {max_turns: 64}
    without: env.size env.boxes env.view_radius env.solution_steps env.levels env.show_position env.rewards
      env.actions_per_turn env.max_actions env.prompt env.map_reward env.remembered_map
  env=workspace:
    set:
      env: {name: workspace, id: agent_trainer/Workspace-v0, data: null, subset: null, split: train,
        prompt: workspace, sandbox: bubblewrap, python: null, seconds: 10, memory_mb: 1024, processes: 64}
      rollout: {max_turns: 10, history_turns: null}
    without: env.size env.boxes env.view_radius env.solution_steps env.levels env.show_position env.rewards
      env.actions_per_turn env.max_actions env.map_reward env.remembered_map
  experiment=atropos:
    set:
      run: {name: atropos, steps: 100, deterministic: false}
      model: {path: HuggingFaceTB/SmolLM2-135M-Instruct, tiny: null}
      env: {name: atropos, id: atropos}
      warm_start: {steps: 0, lr: 0.0002, random_action_share: 0.2}
      rollout: {max_turns: 64, max_reply_tokens: 2048, groups_per_step: 8, temperature: 1.0, max_staleness: 3}
      algo: {kl_coef: 0.0, aggregation: token_mean, minibatch_episodes: null}
      optim: {name: adamw, lr: 5.0e-06, critic_lr: 2.0e-05, weight_decay: 0.0, schedule: constant,
        decay_steps: 100}
      learner: {recompute_activations: true}
    without: model.tiny.layers model.tiny.width model.tiny.heads env.size env.boxes env.view_radius
      env.solution_steps env.levels env.show_position env.rewards env.actions_per_turn env.max_actions
      env.prompt env.map_reward env.remembered_map
  experiment=bandit_smollm2:
    set:
      run: {name: bandit_smollm2, steps: 40, save_every: 20, eval_every: 5}
      model: {path: HuggingFaceTB/SmolLM2-135M-Instruct, tiny: null}
      env:
        name: bandit
        id: agent_trainer/Bandit-v0
        arms: [Phoenix, Dragon]
        chances: [0.8, 0.2]
        prompt: bandit_answer_only
      warm_start: {steps: 0, lr: 0.0002, random_action_share: 0.2}
      rollout: {episodes_per_group: 4, max_turns: 1, max_reply_tokens: 12, require_think: false, temperature: 1.0}
      algo: {kl_coef: 0.0, aggregation: token_mean, minibatch_episodes: null}
      optim: {name: adamw, lr: 5.0e-06, critic_lr: 2.0e-05, weight_decay: 0.0, schedule: constant,
        decay_steps: 100}
      eval: {temperature: 1.0}
    without: model.tiny.layers model.tiny.width model.tiny.heads env.size env.boxes env.view_radius
      env.solution_steps env.levels env.show_position env.rewards env.actions_per_turn env.max_actions
      env.map_reward env.remembered_map
  experiment=challenger:
    set:
      run: {name: challenger, steps: 40, eval_every: 20, deterministic: false}
      env:
        size: 6
        solution_steps: [3, 6]
      warm_start: {steps: 600, episodes_per_step: 16}
      rollout: {max_turns: 10, groups_per_step: 10, temperature: 1.0}
      algo: {minibatch_episodes: 64}
      optim: {decay_steps: 40}
      challenger:
        kind: sokoban
        task: null
        proposals_per_group: 8
        max_turns: 1
        target_pass_rate: 0.2
        tolerance: 0.3
        pass_band: [0.0, 1.0]
      eval: {episodes: 512, temperature: 0.7}
    without: challenger
  experiment=challenger_code:
    set:
      run: {name: challenger_code, steps: 100, eval_every: 0, deterministic: false}
      model: {path: Qwen/Qwen2.5-3B-Instruct, tiny: null, dtype: bfloat16}
      env: {name: code, id: agent_trainer/Code-v0, data: example, subset: null, split: train, prompt: code,
        sandbox: bubblewrap, python: null, seconds: 10, memory_mb: 1024, processes: 64}
      warm_start: {steps: 0, lr: 1.0e-05, random_action_share: 0.2}
      rollout: {max_turns: 3, history_turns: null, max_reply_tokens: 1024, max_context_tokens: 8192,
        require_think: false, groups_per_step: 8, temperature: 1.0}
      algo: {kl_coef: 0.0, minibatch_episodes: null}
      optim: {name: adamw, lr: 1.0e-06, critic_lr: 1.0e-05, weight_decay: 0.0, schedule: constant,
        decay_steps: 100}
      learner: {recompute_activations: true}
      challenger:
        kind: code
        task: null
        proposals_per_group: 8
        max_turns: 1
        target_pass_rate: 0.2
        tolerance: 0.3
        pass_band: [0.0, 1.0]
    without: model.tiny.layers model.tiny.width model.tiny.heads env.size env.boxes env.view_radius
      env.solution_steps env.levels env.show_position env.rewards env.actions_per_turn env.max_actions
      env.map_reward env.remembered_map challenger
  experiment=challenger_workspace:
    set:
      run: {name: challenger_workspace, steps: 100, eval_every: 0, deterministic: false}
      model: {path: Qwen/Qwen2.5-3B-Instruct, tiny: null, dtype: bfloat16}
      env: {name: workspace, id: agent_trainer/Workspace-v0, data: example, subset: null, split: train,
        prompt: workspace, sandbox: bubblewrap, python: null, seconds: 10, memory_mb: 1024, processes: 64}
      warm_start: {steps: 0, lr: 1.0e-05, random_action_share: 0.2}
      rollout: {max_turns: 10, history_turns: null, max_reply_tokens: 1024, max_context_tokens: 8192,
        require_think: false, groups_per_step: 8, temperature: 1.0}
      algo: {kl_coef: 0.0, minibatch_episodes: null}
      optim: {name: adamw, lr: 1.0e-06, critic_lr: 1.0e-05, weight_decay: 0.0, schedule: constant,
        decay_steps: 100}
      learner: {recompute_activations: true}
      challenger:
        kind: workspace
        task: null
        proposals_per_group: 8
        max_turns: 12
        target_pass_rate: 0.2
        tolerance: 0.3
        pass_band: [0.0, 1.0]
    without: model.tiny.layers model.tiny.width model.tiny.heads env.size env.boxes env.view_radius
      env.solution_steps env.levels env.show_position env.rewards env.actions_per_turn env.max_actions
      env.map_reward env.remembered_map challenger
  experiment=cocktail:
    set:
      run: {name: cocktail, steps: 60, eval_every: 20, deterministic: false}
      env: null
      tasks:
        sokoban.env: sokoban_brief
        sokoban.env_args.name: sokoban
        sokoban.env_args.id: agent_trainer/Sokoban-v0
        sokoban.env_args.size: 5
        sokoban.env_args.boxes: 1
        sokoban.env_args.view_radius: 1
        sokoban.env_args.solution_steps: [1, 4]
        sokoban.env_args.levels: null
        sokoban.env_args.show_position: true
        sokoban.env_args.rewards: pomdp
        sokoban.env_args.actions_per_turn: 1
        sokoban.env_args.max_actions: null
        sokoban.env_args.prompt: brief
        sokoban.env_args.map_reward: 0.0
        sokoban.env_args.remembered_map: intact
        sokoban.rollout.episodes_per_group: 8
        sokoban.rollout.max_turns: 8
        sokoban.rollout.history_turns: 1
        sokoban.rollout.max_reply_tokens: 96
        sokoban.rollout.max_context_tokens: 4096
        sokoban.rollout.require_think: true
        sokoban.rollout.format_penalty: -0.5
        sokoban.rollout.short_think_penalty: 0.0
        sokoban.rollout.oversampling: null
        sokoban.weight: 2.0
        sokoban.schedule: constant
        sokoban.final_weight: null
        sokoban.schedule_steps: 100
        lake.env: frozen_lake
        lake.env_args.name: lake
        lake.env_args.id: agent_trainer/FrozenLake-v0
        lake.env_args.size: 3
        lake.env_args.ice_share: 0.8
        lake.env_args.slip_chance: 0.0
        lake.env_args.prompt: frozen_lake
        lake.rollout.episodes_per_group: 8
        lake.rollout.max_turns: 6
        lake.rollout.history_turns: 0
        lake.rollout.max_reply_tokens: 96
        lake.rollout.max_context_tokens: 4096
        lake.rollout.require_think: true
        lake.rollout.format_penalty: -0.5
        lake.rollout.short_think_penalty: 0.0
        lake.rollout.oversampling: null
        lake.weight: 1.0
        lake.schedule: linear
        lake.final_weight: 2.0
        lake.schedule_steps: 30
        bandit.env: bandit
        bandit.env_args.name: bandit
        bandit.env_args.id: agent_trainer/Bandit-v0
        bandit.env_args.arms: [Phoenix, Dragon]
        bandit.env_args.chances: [0.2, 0.8]
        bandit.env_args.prompt: bandit
        bandit.rollout.episodes_per_group: 8
        bandit.rollout.max_turns: 1
        bandit.rollout.history_turns: 1
        bandit.rollout.max_reply_tokens: 96
        bandit.rollout.max_context_tokens: 4096
        bandit.rollout.require_think: true
        bandit.rollout.format_penalty: -0.5
        bandit.rollout.short_think_penalty: 0.0
        bandit.rollout.oversampling: null
        bandit.weight: 1.0
        bandit.schedule: cosine
        bandit.final_weight: 0.0
        bandit.schedule_steps: 50
      warm_start: {episodes_per_step: 12}
      rollout: {max_staleness: 1}
      optim: {decay_steps: 60}
      cluster: {samplers: 1}
      eval: {episodes: 64, temperature: 0.7, repeats: 4}
    without: env.name env.id env.size env.boxes env.view_radius env.solution_steps env.levels env.show_position
      env.rewards env.actions_per_turn env.max_actions env.prompt env.map_reward env.remembered_map
  experiment=memory_none:
    set:
      run: {name: memory_none, steps: 12, eval_every: 6}
      model: {tiny.layers: 4, tiny.width: 96}
      env: {size: 6}
      warm_start: {steps: 700, random_action_share: 0.15}
      rollout: {max_turns: 20, history_turns: 0}
      optim: {lr: 0.0003, decay_steps: 12}
  experiment=memory_reward:
    set:
      run: {name: memory_reward, steps: 12, eval_every: 6}
      model: {tiny.layers: 4, tiny.width: 96}
      env: {size: 6, map_reward: 0.5}
      warm_start: {steps: 700, random_action_share: 0.15}
      rollout: {max_turns: 20}
      optim: {lr: 0.0003, decay_steps: 12}
  experiment=memory_turn:
    set:
      run: {name: memory_turn, steps: 12, eval_every: 6}
      model: {tiny.layers: 4, tiny.width: 96}
      env: {size: 6}
      warm_start: {steps: 700, random_action_share: 0.15}
      rollout: {max_turns: 20}
      optim: {lr: 0.0003, decay_steps: 12}
  experiment=pomdp_14b_zeroshot:
    set:
      mode: eval
      run: {name: pomdp_14b_zeroshot, steps: 100, deterministic: false}
      model: {path: Qwen/Qwen2.5-14B-Instruct, tiny: null, dtype: bfloat16}
      env: {prompt: full}
      warm_start: {steps: 0, lr: 1.0e-05, random_action_share: 0.2}
      rollout: {max_turns: 30, max_reply_tokens: 256, groups_per_step: 8, temperature: 1.0}
      algo: {kl_coef: 0.0, aggregation: token_mean, minibatch_episodes: null}
      optim: {name: adamw, lr: 1.0e-06, critic_lr: 1.0e-05, weight_decay: 0.0, schedule: constant,
        decay_steps: 100}
      sampler: {max_batch_replies: 32}
    without: model.tiny.layers model.tiny.width model.tiny.heads
  experiment=pomdp_3b:
    set:
      run: {name: pomdp_3b, steps: 150, save_every: 20, eval_every: 20, deterministic: false}
      model: {path: Qwen/Qwen2.5-3B-Instruct, tiny: null, dtype: bfloat16, lora.rank: 8, lora.alpha: 64}
      env: {prompt: full}
      warm_start: {steps: 0, lr: 1.0e-05, random_action_share: 0.2}
      rollout: {episodes_per_group: 32, max_turns: 30, max_reply_tokens: 256, short_think_penalty: -0.3,
        groups_per_step: 8, temperature: 1.0}
      filter: {strategy: top_p, value: 0.4}
      algo: {kl_coef: 0.01, entropy_coef: 0.01, aggregation: token_mean, minibatch_episodes: 64}
      optim: {name: adamw, lr: 1.0e-06, critic_lr: 1.0e-05, weight_decay: 0.0, schedule: constant,
        decay_steps: 100}
      learner: {micro_batch_tokens: 16384, recompute_activations: true}
      sampler: {cache_mb: 8192.0}
    without: model.tiny.layers model.tiny.width model.tiny.heads
  experiment=pomdp_3b_nomem:
    set:
      run: {name: pomdp_3b_nomem, steps: 150, save_every: 20, eval_every: 20, deterministic: false}
      model: {path: Qwen/Qwen2.5-3B-Instruct, tiny: null, dtype: bfloat16, lora.rank: 8, lora.alpha: 64}
      env: {prompt: full}
      warm_start: {steps: 0, lr: 1.0e-05, random_action_share: 0.2}
      rollout: {episodes_per_group: 32, max_turns: 30, history_turns: 0, max_reply_tokens: 256, short_think_penalty: -0.3,
        groups_per_step: 8, temperature: 1.0}
      filter: {strategy: top_p, value: 0.4}
      algo: {kl_coef: 0.01, entropy_coef: 0.01, aggregation: token_mean, minibatch_episodes: 64}
      optim: {name: adamw, lr: 1.0e-06, critic_lr: 1.0e-05, weight_decay: 0.0, schedule: constant,
        decay_steps: 100}
      learner: {micro_batch_tokens: 16384, recompute_activations: true}
      sampler: {cache_mb: 8192.0}
    without: model.tiny.layers model.tiny.width model.tiny.heads
  experiment=pomdp_7b:
    set:
      run: {name: pomdp_7b, steps: 150, save_every: 20, eval_every: 20, deterministic: false}
      model: {path: Qwen/Qwen2.5-7B-Instruct, tiny: null, dtype: bfloat16, lora.rank: 8, lora.alpha: 64}
      env: {prompt: full}
      warm_start: {steps: 0, lr: 1.0e-05, random_action_share: 0.2}
      rollout: {episodes_per_group: 32, max_turns: 30, max_reply_tokens: 256, short_think_penalty: -0.3,
        groups_per_step: 8, temperature: 1.0}
      filter: {strategy: top_p, value: 0.4}
      algo: {kl_coef: 0.01, entropy_coef: 0.01, aggregation: token_mean, minibatch_episodes: 64}
      optim: {name: adamw, lr: 1.0e-06, critic_lr: 1.0e-05, weight_decay: 0.0, schedule: constant,
        decay_steps: 100}
      learner: {micro_batch_tokens: 16384, recompute_activations: true}
      sampler: {cache_mb: 8192.0}
    without: model.tiny.layers model.tiny.width model.tiny.heads
  experiment=pomdp_smollm2:
    set:
      run: {name: pomdp_smollm2, steps: 3, deterministic: false}
      model: {path: HuggingFaceTB/SmolLM2-135M-Instruct, tiny: null}
      env: {prompt: full}
      warm_start: {steps: 12, episodes_per_step: 1, lr: 0.0002, random_action_share: 0.2}
      rollout: {episodes_per_group: 4, max_reply_tokens: 80, groups_per_step: 1}
      algo: {kl_coef: 0.0, aggregation: token_mean, minibatch_episodes: null}
      optim: {name: adamw, lr: 5.0e-06, critic_lr: 2.0e-05, weight_decay: 0.0, schedule: constant,
        decay_steps: 100}
      learner: {micro_batch_tokens: 6144, recompute_activations: true}
      eval: {episodes: 8}
    without: model.tiny.layers model.tiny.width model.tiny.heads
  experiment=pomdp_tiny:
    set: {}
  experiment=skill:
    set:
      run: {name: skill, steps: 24, save_every: 12, eval_every: 8, deterministic: false}
      model: {path: HuggingFaceTB/SmolLM2-135M-Instruct, tiny: null}
      env: {name: animals, id: agent_trainer/Animals-v0, prompt: bandit_answer_only}
      warm_start: {steps: 10, lr: 0.0001, random_action_share: 0.2}
      rollout: {episodes_per_group: 4, max_turns: 1, max_reply_tokens: 24, require_think: false, groups_per_step: 12,
        temperature: 1.0}
      algo: {kl_coef: 0.0, aggregation: token_mean, minibatch_episodes: null}
      optim: {name: adamw, lr: 1.0e-05, critic_lr: 2.0e-05, weight_decay: 0.0, schedule: constant,
        decay_steps: 100}
      skill: {style: freeform, attempts: 4, length_penalty: 0.0, reflexion: false, placebo: 'Read
          the problem with care, and check your answer.', min_gain: 0.25, max_characters: 2000, executor.path: HuggingFaceTB/SmolLM2-135M-Instruct,
        executor.backend: native, executor.base_url: null, executor.temperature: 0.0, executor.max_reply_tokens: 12,
        teacher.path: null, teacher.backend: native, teacher.base_url: null, teacher.temperature: 0.0,
        teacher.max_reply_tokens: 256}
      eval: {episodes: 128}
    without: model.tiny.layers model.tiny.width model.tiny.heads env.size env.boxes env.view_radius
      env.solution_steps env.levels env.show_position env.rewards env.actions_per_turn env.max_actions
      env.map_reward env.remembered_map skill
  experiment=swarm:
    set:
      run: {name: swarm, steps: 100, deterministic: false}
      model: {path: HuggingFaceTB/SmolLM2-135M-Instruct, tiny: null}
      env: {name: swarm, id: swarm}
      warm_start: {steps: 0, lr: 0.0002, random_action_share: 0.2}
      rollout: {max_turns: 64, max_reply_tokens: 512, groups_per_step: 8, temperature: 1.0}
      algo: {kl_coef: 0.0, aggregation: token_mean, minibatch_episodes: null}
      optim: {name: adamw, lr: 5.0e-06, critic_lr: 2.0e-05, weight_decay: 0.0, schedule: constant,
        decay_steps: 100}
      learner: {recompute_activations: true}
    without: model.tiny.layers model.tiny.width model.tiny.heads env.size env.boxes env.view_radius
      env.solution_steps env.levels env.show_position env.rewards env.actions_per_turn env.max_actions
      env.prompt env.map_reward env.remembered_map
  experiment=swarm_cocktail:
    set:
      run: {name: swarm_cocktail, steps: 300, deterministic: false}
      model: {path: Qwen/Qwen2.5-7B-Instruct, tiny: null, dtype: bfloat16}
      env: null
      tasks: {appworld.env: swarm, appworld.env_args.name: appworld, appworld.env_args.id: swarm,
        appworld.rollout.episodes_per_group: 8, appworld.rollout.max_turns: 25, appworld.rollout.history_turns: 1,
        appworld.rollout.max_reply_tokens: 4096, appworld.rollout.max_context_tokens: 24576, appworld.rollout.require_think: true,
        appworld.rollout.format_penalty: -0.5, appworld.rollout.short_think_penalty: 0.0, appworld.rollout.oversampling: null,
        appworld.weight: 0.5, appworld.schedule: linear, appworld.final_weight: 0.0, appworld.schedule_steps: 200,
        maths.env: swarm, maths.env_args.name: maths, maths.env_args.id: swarm, maths.rollout.episodes_per_group: 8,
        maths.rollout.max_turns: 5, maths.rollout.history_turns: 1, maths.rollout.max_reply_tokens: 4096,
        maths.rollout.max_context_tokens: 24576, maths.rollout.require_think: true, maths.rollout.format_penalty: -0.5,
        maths.rollout.short_think_penalty: 0.0, maths.rollout.oversampling: null, maths.weight: 0.5,
        maths.schedule: linear, maths.final_weight: 1.0, maths.schedule_steps: 200}
      warm_start: {steps: 0, lr: 1.0e-05, random_action_share: 0.2}
      rollout: {max_reply_tokens: 4096, max_context_tokens: 24576, groups_per_step: 32, temperature: 1.0}
      algo: {kl_coef: 0.0, minibatch_episodes: null}
      optim: {name: adamw, lr: 1.0e-06, critic_lr: 1.0e-05, weight_decay: 0.0, schedule: constant,
        decay_steps: 100}
      learner: {recompute_activations: true}
      sampler: {backend: vllm, cache_mb: 8192.0}
      cluster: {learners: 4}
      eval: {temperature: 1.0}
    without: model.tiny.layers model.tiny.width model.tiny.heads env.name env.id env.size env.boxes
      env.view_radius env.solution_steps env.levels env.show_position env.rewards env.actions_per_turn
      env.max_actions env.prompt env.map_reward env.remembered_map
  experiment=swarm_tiny:
    set:
      run: {name: swarm_tiny, steps: 24, eval_every: 8, deterministic: false}
      env: null
      tasks: {digits.env: swarm, digits.env_args.name: digits, digits.env_args.id: swarm, digits.rollout.episodes_per_group: 8,
        digits.rollout.max_turns: 64, digits.rollout.history_turns: 1, digits.rollout.max_reply_tokens: 8,
        digits.rollout.max_context_tokens: 256, digits.rollout.require_think: true, digits.rollout.format_penalty: -0.5,
        digits.rollout.short_think_penalty: 0.0, digits.rollout.oversampling: null, digits.weight: 3.0,
        digits.schedule: linear, digits.final_weight: 0.0, digits.schedule_steps: 16, letters.env: swarm,
        letters.env_args.name: letters, letters.env_args.id: swarm, letters.rollout.episodes_per_group: 8,
        letters.rollout.max_turns: 64, letters.rollout.history_turns: 1, letters.rollout.max_reply_tokens: 8,
        letters.rollout.max_context_tokens: 256, letters.rollout.require_think: true, letters.rollout.format_penalty: -0.5,
        letters.rollout.short_think_penalty: 0.0, letters.rollout.oversampling: null, letters.weight: 1.0,
        letters.schedule: linear, letters.final_weight: 4.0, letters.schedule_steps: 16}
      warm_start: {steps: 0, random_action_share: 0.2}
      rollout: {max_reply_tokens: 8, max_context_tokens: 256, groups_per_step: 4, temperature: 1.0}
      algo: {kl_coef: 0.0, aggregation: token_mean, minibatch_episodes: null}
      optim: {name: adamw, lr: 0.005, schedule: constant, decay_steps: 100}
      eval: {temperature: 1.0}
    without: env.name env.id env.size env.boxes env.view_radius env.solution_steps env.levels env.show_position
      env.rewards env.actions_per_turn env.max_actions env.prompt env.map_reward env.remembered_map
  experiment=zeroshot:
    set:
      mode: eval
      run: {name: zeroshot, steps: 100, deterministic: false}
      model: {path: HuggingFaceTB/SmolLM2-135M-Instruct, tiny: null}
      env: {prompt: full}
      warm_start: {steps: 0, lr: 0.0002, random_action_share: 0.2}
      rollout: {max_reply_tokens: 256, groups_per_step: 8, temperature: 1.0}
      algo: {kl_coef: 0.0, aggregation: token_mean, minibatch_episodes: null}
      optim: {name: adamw, lr: 5.0e-06, critic_lr: 2.0e-05, weight_decay: 0.0, schedule: constant,
        decay_steps: 100}
      cluster: {backend: inline}
    without: model.tiny.layers model.tiny.width model.tiny.heads
  model=qwen25_14b:
    set:
      model: {path: Qwen/Qwen2.5-14B-Instruct, tiny: null, dtype: bfloat16}
      warm_start: {lr: 1.0e-05}
      optim: {name: adamw, lr: 1.0e-06, critic_lr: 1.0e-05, weight_decay: 0.0}
    without: model.tiny.layers model.tiny.width model.tiny.heads
  model=qwen25_3b:
    set:
      model: {path: Qwen/Qwen2.5-3B-Instruct, tiny: null, dtype: bfloat16}
      warm_start: {lr: 1.0e-05}
      optim: {name: adamw, lr: 1.0e-06, critic_lr: 1.0e-05, weight_decay: 0.0}
    without: model.tiny.layers model.tiny.width model.tiny.heads
  model=qwen25_7b:
    set:
      model: {path: Qwen/Qwen2.5-7B-Instruct, tiny: null, dtype: bfloat16}
      warm_start: {lr: 1.0e-05}
      optim: {name: adamw, lr: 1.0e-06, critic_lr: 1.0e-05, weight_decay: 0.0}
    without: model.tiny.layers model.tiny.width model.tiny.heads
  model=smollm2_135m:
    set:
      model: {path: HuggingFaceTB/SmolLM2-135M-Instruct, tiny: null}
      warm_start: {lr: 0.0002}
      optim: {name: adamw, lr: 5.0e-06, critic_lr: 2.0e-05, weight_decay: 0.0}
    without: model.tiny.layers model.tiny.width model.tiny.heads
  model=tiny:
    set: {}
  sampler=api mode=eval model.path=served sampler.base_url=http://127.0.0.1:9/v1:
    set:
      mode: eval
      model: {path: served}
      sampler: {backend: api, max_batch_replies: 8, base_url: 'http://127.0.0.1:9/v1'}
  sampler=native:
    set: {}
  sampler=vllm:
    set:
      sampler: {backend: vllm, cache_mb: 8192.0}
  experiment=pomdp_3b algo=ppo:
    set:
      run: {name: pomdp_3b, steps: 150, save_every: 20, eval_every: 20, deterministic: false}
      model: {path: Qwen/Qwen2.5-3B-Instruct, tiny: null, dtype: bfloat16, lora.rank: 8, lora.alpha: 64}
      env: {prompt: full}
      warm_start: {steps: 0, lr: 1.0e-05, random_action_share: 0.2}
      rollout: {episodes_per_group: 32, max_turns: 30, max_reply_tokens: 256, short_think_penalty: -0.3,
        groups_per_step: 8, temperature: 1.0}
      filter: {strategy: top_p, value: 0.4}
      algo: {advantage: gae, critic.gamma: 1.0, critic.lam: 1.0, critic.turn_gamma: null, critic.warmup_steps: 0,
        kl_coef: 0.01, entropy_coef: 0.01, aggregation: token_mean, minibatch_episodes: 64}
      optim: {name: adamw, lr: 1.0e-06, critic_lr: 1.0e-05, weight_decay: 0.0, schedule: constant,
        decay_steps: 100}
      learner: {micro_batch_tokens: 16384, recompute_activations: true}
      sampler: {cache_mb: 8192.0}
    without: model.tiny.layers model.tiny.width model.tiny.heads algo.critic
  experiment=pomdp_3b algo=dapo:
    set:
      run: {name: pomdp_3b, steps: 150, save_every: 20, eval_every: 20, deterministic: false}
      model: {path: Qwen/Qwen2.5-3B-Instruct, tiny: null, dtype: bfloat16, lora.rank: 8, lora.alpha: 64}
      env: {prompt: full}
      warm_start: {steps: 0, lr: 1.0e-05, random_action_share: 0.2}
      rollout: {episodes_per_group: 32, max_turns: 30, max_reply_tokens: 256, short_think_penalty: -0.3,
        groups_per_step: 8, temperature: 1.0}
      filter: {strategy: top_p, value: 0.4, resample_rounds: 3}
      algo: {kl_coef: 0.0, entropy_coef: 0.01, aggregation: token_mean, minibatch_episodes: 64}
      optim: {name: adamw, lr: 1.0e-06, critic_lr: 1.0e-05, weight_decay: 0.0, schedule: constant,
        decay_steps: 100}
      learner: {micro_batch_tokens: 16384, recompute_activations: true}
      sampler: {cache_mb: 8192.0}
    without: model.tiny.layers model.tiny.width model.tiny.heads
