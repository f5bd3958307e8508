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

mode: train  # train, eval, collect (record groups, train nothing), replay (play on from each turn of a recorded episode) or check (validate, print sizes, prompts and a few replies)

tasks: {}  # a mix in place of env, as in tasks.lake.env=frozen_lake; task.yaml has each task's keys
challenger: null  # the model sets its own problems; experiment/challenger.yaml has the keys
forked_rollouts: null  # groups branch at chosen turns; algo/forked.yaml has the keys
skill: null  # the model writes hints for a frozen one; experiment/skill.yaml has the keys

run:
  name: run  # starts the default folder's name; each experiment sets its own
  dir: null  # null is the run in runs/ that has these settings, or else a new runs/<name>-<hash>
  seed: 0  # for the tiny model's weights, the training problems and all sampling
  steps: 100  # RL steps in all; raise it to extend a finished run
  save_every: 10  # steps between checkpoints; 0 saves only the last step
  eval_every: 10  # steps between evaluations; 0 is none at all
  keep_last: 2  # newest checkpoints that stay, besides step 0 and the best evaluated one
  keep_every: 0  # checkpoints of steps that are multiples of this stay too; 0 is none
  fork_from: null  # a checkpoint, or a run folder for its newest, to go on from in a new folder
  deterministic: false  # episodes take turns in lockstep, so a synchronous run repeats exactly
  stop_on_collapse: false  # stop, and not only warn, when the metrics show signs of collapse

model:
  path: null  # a hub name, a model or adapter folder, a checkpoint or a run folder; replaces the preset's model
  tiny: null  # the shape of a model to build when there is no path; see model/tiny.yaml
  device: auto  # cpu, cuda, or auto for CUDA when torch sees a GPU
  dtype: float32  # or bfloat16, for products and frozen weights: trained weights and optimizer stay float32
  lora:
    rank: 0  # of an adapter on every expert and every linear layer but the head; 0 is full fine-tuning
    alpha: 16  # the adapter's output is scaled by alpha / rank
    adapter_only: false  # checkpoints hold the adapter and no whole model; agent-trainer merge makes one
  chat_template: null  # a Jinja file that replaces the tokenizer's own template
  template_args: {}  # given to the chat template, as in model.template_args.enable_thinking=false

warm_start:
  steps: 0  # supervised steps on the environment's teacher before RL; 0 is none
  data: null  # conversations to imitate in place of the teacher: a chat-format JSONL file
  episodes_per_step: 8  # teacher episodes, or conversations, in each of those steps
  lr: 1.0e-5  # peak learning rate; it falls to 0 over the second half
  random_action_share: 0.2  # turns on which a random action replaces the teacher's

rollout:
  groups_per_step: 8  # problems in a step
  episodes_per_group: 8  # episodes of each problem
  max_turns: 15  # running out of turns is a failure
  history_turns: 1  # past turns in the prompt: 0 none, 1 the previous one, null all
  max_reply_tokens: 256  # one turn's reply
  max_context_tokens: 4096  # prompt and reply together; the oldest turns go first
  temperature: 1.0  # of training rollouts; no top-k or top-p is ever applied
  reply_format: answer  # an environment gets what is inside <answer> tags (answer), or the whole reply (raw)
  require_think: true  # whether a reply with no <think> block is malformed
  format_penalty: -0.5  # reward for a malformed reply or an invalid action
  short_think_penalty: 0.0  # reward for a valid reply that thinks for under 10 characters
  source: null  # a Source class, as file.py:Name, that makes the task's groups in its own way
  opponent: null  # in a game of several players: random, file.py:name, a model's path or MODEL@URL; null is self-play
  eval_opponents: null  # a list of the same, to evaluate against; null is random, or else the model that RL started from
  max_concurrent_episodes: 256  # of each task; also bounds the processes of an environment that asks for them
  max_processes: 64  # for each environment, reward or tool that is seen to wait; 0 keeps all inline
  env_timeout_seconds: 60  # one call into an environment, a reward or a tool; past it the episode fails
  task_timeout_seconds: 1800  # a step waits this long for a task of a mix; then the others fill in
  max_staleness: 0  # learner steps that data may lag; 0 is synchronous
  publish_every: 1  # steps between new weights for cluster.samplers; at most max_staleness + 1
  oversampling: null  # batches' worth of groups kept under way, from 1; null is max_staleness + 1
  max_regenerations: 2  # times that an expired group's problem is played again before it is dropped
  continue_replies: true  # a reply goes on under new weights; false lets it end under the old ones
  carry_episodes: true  # unfinished groups go on under new weights; false starts them again

filter:
  strategy: none  # none, top_p, top_fraction, top_count or min_p
  value: 1.0  # the strategy's share, or its number of groups
  score: std  # of a group: std or mean of its returns, or entropy or length of its replies
  prefer: largest  # largest or smallest scores are the best
  softmax: false  # top_p and min_p weigh softmax(score) in place of the score
  resample_rounds: 0  # most rounds of replacing groups whose returns are all equal; 0 keeps those
  scale_advantages: none  # multiply them by the share of groups kept (share), or by its square root (sqrt)

algo:
  advantage: grpo  # grpo, dr_grpo, rloo or file.py:name; gigpo comes with algo=gigpo, and gae with algo=ppo
  critic: null  # see algo/ppo.yaml
  gigpo: null  # see algo/gigpo.yaml
  teacher: null  # see algo/distill.yaml
  surrogate: clipped  # the loss: clipped, gspo, cispo, sapo or file.py:name; opsd distils from privileged prompts
  sapo_tau: [1.0, 1.05]  # how sharply sapo's gate closes, for positive and for negative advantages
  clip_low: 0.2  # the probability ratio is clipped below at 1 - clip_low
  clip_high: 0.28  # and above at 1 + clip_high
  kl_coef: 0.0  # weight of the KL to the model that RL started from; 0 loads no reference
  entropy_coef: 0.0  # weight of the entropy bonus
  aggregation: token_mean  # token_mean, sequence_mean, constant or micro_token_mean
  minibatch_episodes: null  # most episodes in one optimizer step; null is the whole batch
  epochs: 1  # passes over each batch

correction:
  level: auto  # importance weights by token, sequence or geometric, or none; auto is token if data can be stale or comes from outside
  mode: truncate  # a weight outside the bounds is clamped (truncate), or its tokens are left out (mask)
  bounds: [0.0, 2.0]  # least and most weight
  veto: null  # [low, high]: leave out a whole reply if any token's own weight is outside these

optim:
  name: adamw  # adamw or muon
  lr: 1.0e-6  # the policy's peak learning rate in RL
  critic_lr: 1.0e-5  # the critic's, with algo=ppo
  weight_decay: 0.0  # on the matrices inside the layers
  max_grad_norm: 1.0  # gradients are scaled down to this norm
  warmup_steps: 0  # RL steps over which the rate rises to its peak
  schedule: constant  # after that: constant, linear or cosine
  decay_steps: 100  # RL steps over which it falls; apart from run.steps, so extending causes no jump
  final_lr_share: 0.1  # where it then stays, as a share of the peak

learner:
  packing: tree  # tree computes a shared prefix once; rows is the plain reference
  micro_batch_tokens: 4096  # computed tokens in one pass, or auto for as many as fit; sets memory use, and the gradient only under micro_token_mean
  recompute_activations: false  # compute each layer again in the backward pass: far less memory, a third more arithmetic; auto does so only if it must

gateway:
  host: 127.0.0.1  # that swarm and atropos tasks are served on; any but loopback needs AGENT_TRAINER_TOKEN
  port: 8000  # 0 takes a free one, and prints it
  collection: finish_enough_tasks  # when a swarm task's batch is complete; docs/outside-agents.md has all five
  episode_timeout_seconds: 240  # an episode with no model call for this long is discarded, unless its claim sets another
  client_timeout_seconds: 600  # a client that is silent this long is no longer waited for
  max_open_episodes: 1024  # further claims are refused
  max_queued_groups: 1024  # of one swarm task or Atropos environment; further ones are refused
  max_body_mb: 32  # of one request, after gunzip
  max_connections: 8192  # or as many as ulimit -n allows; at the limit, idle ones get a 503

collect:
  shards: 1  # machines that split the problems of mode=collect, by the crc32 of their ids
  shard: 0  # which of them this is, from 0
  skip_ids: null  # a file of problem ids to leave out, such as another collection's finished_ids.txt

eval:
  episodes: 256  # for each task, on held-out problems, the same for every run and step
  repeats: 1  # times that each of those is played; more than 1 gives pass@k
  capacity_share: null  # of the samplers, taken from training rollouts: 1 pauses them, null runs alongside
  temperature: 0.0  # 0 is greedy
  agent: model  # with mode=eval or collect also random, teacher (sees the observations) or optimal (the state)

log:
  wandb: disabled  # disabled, offline or online
  wandb_project: agent-trainer  # the project that wandb files the run under
  tensorboard: false  # whether the metrics also go to tensorboard/ in the run folder
  token_ids: false  # whether trajectory files also hold token ids and log-probs
  report: true  # whether a run ends by writing report.html
  profile_step: null  # a step whose trace is written to profile/ in the run folder, for Perfetto

diagnostics:
  information_every: 0  # steps between measurements of how much the reasoning depends on the prompt; 0 is none
  information_pairs: 64  # replies of each task that it scores, each after the prompts of all of them
  information_turns: random  # they are first turns (first), or one random turn of each episode (random)
  gradients_every: 0  # steps between measurements of gradient norms by reward variance; 0 is none
  gradient_buckets: 4  # parts into which the groups are sorted for that

replay:
  run: null  # the folder of the run, evaluation or collection that mode=replay takes an episode from
  episode: null  # that episode's id
  continuations: 16  # sampled from each turn
  temperature: null  # null is that at which it was played, or rollout.temperature if that was greedy
  model: null  # weights to sample with; null is the checkpoint that is nearest to those that played
  turn: null  # the turn to change, from 0; for correct_map, null is that of the first wrong map
  action: null  # to take at that turn, after the same reasoning
  reply: null  # to give at that turn
  correct_map: false  # the model goes on from that turn's map, with the seen cells of all its maps put right

check:
  device_gb: null  # mode=check compares its estimate with this much memory; null is this machine's
  episodes: 4  # of each task that mode=check samples from the model; 0 samples none
  fetch_model: false  # mode=check also downloads the weights, for compute nodes that are offline
