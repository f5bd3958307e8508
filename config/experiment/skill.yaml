# @package _global_
# One SmolLM2 learns to write hints for another, which stays frozen. It takes minutes on a CPU.
defaults:
  - /demo
  - override /model: smollm2_135m
  - override /env: animals
run:
  name: skill
  steps: 24
  eval_every: 8
  save_every: 12
skill:
  style: freeform  # narrative, pitfall, toy_example, freeform, or a file of instructions
  attempts: 4  # of the executor with each hint; a greedy one makes only one
  length_penalty: 0.0  # for a reply of rollout.max_reply_tokens; must be below 1 / attempts
  reflexion: false  # train only on problems that the bare executor fails, and show how it did
  placebo: Read the problem with care, and check your answer.  # the hint that evaluation compares with
  min_gain: 0.25  # in pass rate, for mode=collect to keep a skill
  max_characters: 2000  # of a skill that mode=collect keeps
  executor:
    path: HuggingFaceTB/SmolLM2-135M-Instruct  # a hub name, a folder, or the API's name for its model
    backend: native  # native or vllm, in the trainer's own process, or api
    base_url: null  # with api; the key is OPENAI_API_KEY
    temperature: 0.0  # in training and in evaluation
    max_reply_tokens: 12  # one turn's reply
  teacher:  # with reflexion, its diagnosis is shown in place of the failed attempt
    path: null  # null is no teacher; its keys are the executor's
    backend: native
    base_url: null
    temperature: 0.0
    max_reply_tokens: 256
warm_start:  # teaches the tags, around a guess
  steps: 10
  lr: 1.0e-4
rollout:
  groups_per_step: 12
  episodes_per_group: 4
  max_reply_tokens: 24
  require_think: false
optim:
  lr: 1.0e-5
eval:
  episodes: 128
algo:
  aggregation: token_mean  # BNPO
