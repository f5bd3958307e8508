# Every key outside the groups, with its default. The experiment is applied over these. The limits
# of the environment's preset, and an algo that the command names, are applied over the experiment.
defaults:
  - _self_
  - model: tiny
  - env: sokoban
  - algo: grpo
  - sampler: native
  - cluster: ray
  - experiment: pomdp_tiny

mode: train  # what the command does: train, eval, collect (record groups and train nothing), replay (sample anew from each turn of a recorded episode) or check (validate the settings, and print sizes, prompts and a few replies)

tasks: {}  # several tasks by name, in place of env, as in tasks.lake.env=frozen_lake
challenger: null  # the settings of a model that proposes its own problems; experiment=challenger fills them in
forked_rollouts: null  # the settings of groups that branch at chosen turns; algo=forked fills them in
skill: null  # the settings of a model that writes hints for a frozen one; experiment=skill fills them in

run:
  name: run  # the start of the run folder's name; each experiment sets its own
  dir: null  # the run folder; null takes the run in runs/ that has these settings, or else makes runs/<name>-<hash>
  seed: 0  # the seed of the tiny model's weights, the training problems and all sampling
  steps: 100  # the total number of RL steps; raise it to extend a finished run
  save_every: 10  # steps between checkpoints; 0 saves only the last step
  eval_every: 10  # steps between evaluations; 0 never evaluates
  keep_last: 2  # how many of the newest checkpoints are kept, besides a warm start's and the best evaluated one
  keep_every: 0  # saved checkpoints whose step is a multiple of this are kept too, so make it a multiple of save_every; 0 keeps no such checkpoints
  fork_from: null  # a checkpoint to continue in a new run folder; a run folder stands for its newest checkpoint
  deterministic: false  # whether episodes take their turns in lockstep, so that a synchronous run repeats exactly
  stop_on_collapse: false  # whether signs of collapse stop the run; otherwise they only give a warning

model:
  path: null  # the weights to load: a hub name, a model or adapter folder, a checkpoint or a run folder
  tiny: null  # the shape of a model that is built on the spot when there is no path; model=tiny fills it in
  device: auto  # cpu, cuda, or auto for CUDA when torch sees a GPU
  dtype: float32  # float32 or bfloat16, for matrix products and frozen weights; trained weights and the optimizer stay in float32
  lora:
    rank: 0  # the rank of a LoRA adapter on every expert and every linear layer but the head; 0 is full fine-tuning
    alpha: 16  # the adapter's output is scaled by alpha / rank
    adapter_only: false  # whether checkpoints hold only the adapter; agent-trainer merge then makes a whole model
  chat_template: null  # a Jinja file that replaces the tokenizer's own template
  template_args: {}  # arguments for the chat template, as in model.template_args.enable_thinking=false

warm_start:
  steps: 0  # supervised steps before RL, which imitate the environment's teacher or warm_start.data; 0 skips them
  data: null  # a file or hub dataset of conversations to imitate in place of the environment's teacher
  episodes_per_step: 8  # teacher episodes, or conversations, in each supervised step
  lr: 1.0e-5  # the peak learning rate of the warm start; it falls to 0 over the second half
  random_action_share: 0.2  # the share of turns on which a random legal action replaces the teacher's, if the environment lists its legal actions

rollout:
  groups_per_step: 8  # problems in each RL step
  episodes_per_group: 8  # episodes that are sampled for each problem, and compared with each other
  max_turns: 15  # the most replies in an episode; at this limit it ends and is scored as it stands, but a rollout of your own gets LimitReached
  history_turns: 1  # past turns that a prompt holds: 0 is none, 1 the previous one, and null all
  max_reply_tokens: 256  # the most tokens in one reply
  max_context_tokens: 4096  # the most tokens in a prompt and its reply together; a gymnasium environment's oldest turns are dropped to fit, and other episodes end
  temperature: 1.0  # the sampling temperature in training; top-k and top-p are never applied
  reply_format: answer  # an environment gets what is inside <answer> tags (answer), or the whole reply (raw)
  require_think: true  # whether a reply with no <think> block is malformed
  format_penalty: -0.5  # the reward for a malformed reply or an invalid action
  short_think_penalty: 0.0  # the reward for a valid reply whose reasoning has under 10 characters
  source: null  # a Source class, as file.py:Name, that makes the task's groups in its own way
  opponent: null  # who takes the other seats of a game: random, file.py:name, a model's path or MODEL@URL; null is self-play
  eval_opponents: null  # a list of opponents to evaluate against; null is the random player if legal moves are known, and otherwise the training opponent, or in training model.path
  max_concurrent_episodes: 256  # the most episodes of one task that run at once; it also bounds the processes of an environment with own_process
  max_processes: 64  # the most processes for each environment, reward or tool that blocks; 0 runs all of them in the trainer's process
  env_timeout_seconds: 60  # the time limit of one call into an environment, a reward or a tool
  task_timeout_seconds: 1800  # how long a step waits for one task of a mix before the other tasks supply its groups
  max_staleness: 0  # the most learner steps by which a group may lag behind the weights; 0 is synchronous training
  publish_every: 1  # steps between sending new weights to cluster.samplers; at most max_staleness + 1
  oversampling: null  # how many batches of groups may be under way at once, from 1 up; null is max_staleness + 1
  max_regenerations: 2  # how often the problem of a group that became too stale is sampled again before it is dropped
  continue_replies: true  # whether a reply in progress continues under new weights; false lets it finish under the old ones
  carry_episodes: true  # whether unfinished groups continue under new weights; false starts them again

filter:
  strategy: none  # how the groups to train on are chosen: none (all are kept), top_p, top_fraction, top_count or min_p
  value: 1.0  # the share that the strategy uses, or for top_count the number of groups
  score: std  # what groups are ranked by: the std or mean of their returns, or the entropy or length of their replies
  prefer: largest  # whether the largest or the smallest scores are kept
  softmax: false  # whether top_p and min_p use softmax(score) in place of the score
  resample_rounds: 0  # dynamic sampling: the most rounds in which groups with equal returns are replaced by new problems, or only dropped if they come from outside; 0 keeps such groups
  scale_advantages: none  # multiplies the advantages by the share of groups kept (share), by its square root (sqrt) or by 1 (none)

algo:
  advantage: grpo  # the advantage function: grpo, dr_grpo, rloo or file.py:name; gigpo needs algo=gigpo, and gae needs algo=ppo
  critic: null  # the settings of PPO's critic; algo=ppo fills them in
  gigpo: null  # the settings of GiGPO; algo=gigpo fills them in
  teacher: null  # the settings of on-policy distillation; algo=distill fills them in
  surrogate: clipped  # the loss: clipped, gspo, cispo, sapo or file.py:name; opsd distils from privileged prompts
  sapo_tau: [1.0, 1.05]  # how sharply sapo's gate closes, for positive and for negative advantages
  clip_low: 0.2  # the probability ratio is clipped below at 1 - clip_low
  clip_high: 0.28  # the probability ratio is clipped above at 1 + clip_high
  kl_coef: 0.0  # the weight of the KL to the model that RL started from; at 0 that model is not loaded
  entropy_coef: 0.0  # the weight of the entropy bonus
  aggregation: token_mean  # how the losses of tokens are averaged: token_mean, sequence_mean, constant or micro_token_mean
  minibatch_episodes: null  # the most episodes in one optimizer step; null is the whole batch
  epochs: 1  # passes over each batch

correction:
  level: auto  # the unit of importance weights: token, sequence, geometric or none; auto is token if data can be stale or comes from outside, and otherwise none
  mode: truncate  # a weight outside the bounds is clamped (truncate), or its tokens are left out (mask)
  bounds: [0.0, 2.0]  # the smallest and the largest importance weight
  veto: null  # [low, high]: a whole reply is left out if the weight of any of its tokens is outside these bounds

optim:
  name: adamw  # the optimizer: adamw or muon
  lr: 1.0e-6  # the policy's peak learning rate in RL
  critic_lr: 1.0e-5  # the critic's peak learning rate, with algo=ppo
  weight_decay: 0.0  # the weight decay of the matrices inside the layers
  max_grad_norm: 1.0  # a gradient with a larger norm is scaled down to this one
  warmup_steps: 0  # RL steps over which the learning rate rises to its peak
  schedule: constant  # the learning rate after the warm-up: constant, linear or cosine
  decay_steps: 100  # RL steps over which the learning rate falls; it is separate from run.steps, so that extending a run causes no jump
  final_lr_share: 0.1  # the learning rate after the decay, as a share of the peak

learner:
  packing: tree  # tree computes a shared prefix once; rows computes each turn alone, as a plain reference
  micro_batch_tokens: 4096  # the most tokens in one forward pass, or auto for as many as fit; it sets the memory use, and changes the gradient only under micro_token_mean
  recompute_activations: false  # whether the backward pass computes each layer again, which takes far less memory and a third more arithmetic; auto does so only if it must

gateway:
  host: 127.0.0.1  # the address on which outside agents reach the trainer; any but loopback needs a token in AGENT_TRAINER_TOKEN
  port: 8000  # the gateway's port; 0 takes a free one, and prints it
  collection: finish_enough_tasks  # the rule for when a swarm task's batch is complete; docs/outside-agents.md has all five
  episode_timeout_seconds: 240  # an episode with no model call for this long is discarded, unless its claim sets another limit
  client_timeout_seconds: 600  # the trainer stops waiting for a client that has been silent for this long, or for an Atropos environment after 30 seconds at most
  max_open_episodes: 1024  # the most episodes that clients may have open; further claims are refused
  max_queued_groups: 1024  # the most waiting groups of one swarm task or Atropos environment; further ones are refused
  max_body_mb: 32  # the largest body of a request, after gunzip
  max_connections: 8192  # the most open connections, or fewer if ulimit -n is lower; at the limit, idle ones get a 503

collect:
  shards: 1  # the number of machines that share the problems of mode=collect, by the crc32 of their ids
  shard: 0  # the number of this machine's shard, from 0
  skip_ids: null  # a file of problem ids to leave out, such as another collection's finished_ids.txt

eval:
  episodes: 256  # the most held-out episodes of each task in an evaluation, each of which is sampled eval.repeats times; they are the same for every run and step
  repeats: 1  # how often each evaluation episode is sampled; more than 1 gives pass@k
  capacity_share: null  # the share of the samplers that an evaluation takes from training rollouts: 1 pauses them, and null lets both run side by side
  temperature: 0.0  # the sampling temperature in evaluation; 0 is greedy
  agent: model  # who acts under mode=eval or collect: model, random, teacher (which sees the observations) or optimal (which sees the true state)

log:
  wandb: disabled  # whether metrics go to wandb: disabled, offline or online
  wandb_project: agent-trainer  # the project that wandb files the run under
  tensorboard: false  # whether the metrics also go to tensorboard/ in the run folder
  token_ids: false  # whether trajectory files also hold token ids and log-probs
  report: true  # whether a run ends by writing report.html
  profile_step: null  # a step whose trace is written to profile/ in the run folder, for Perfetto

diagnostics:
  information_every: 0  # steps between measurements of how much the reasoning depends on the prompt; 0 never measures it
  information_pairs: 64  # the number of each task's replies that are scored, each after the prompts of all of them
  information_turns: random  # which replies are scored: each episode's first (first), or a random one (random)
  gradients_every: 0  # steps between measurements of gradient norms by reward variance; 0 never measures them
  gradient_buckets: 4  # the number of buckets into which the groups are sorted by reward variance

replay:
  run: null  # the folder of the run, evaluation or collection that mode=replay takes an episode from
  episode: null  # the id of the episode to replay
  continuations: 16  # continuations that are sampled from each turn
  temperature: null  # the temperature of the continuations; null is the episode's own, or rollout.temperature if the episode was greedy
  model: null  # the weights to sample with; null is the checkpoint nearest to the weights that sampled the episode
  turn: null  # the turn to change, from 0; with correct_map, null is the turn of the first wrong map
  action: null  # another action to take at that turn, after the same reasoning
  reply: null  # another whole reply to give at that turn
  correct_map: false  # whether to correct the seen cells of the maps up to that turn, and let the model continue from there

check:
  device_gb: null  # mode=check compares its estimate with this much memory; null is this machine's
  episodes: 4  # episodes of each task that mode=check samples from the model; 0 samples none
  fetch_model: false  # whether mode=check also downloads the weights, for compute nodes that are offline
