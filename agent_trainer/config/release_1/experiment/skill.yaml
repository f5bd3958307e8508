# @package _global_
defaults:
  - override /model: smollm2_135m
  - override /env: animals
run:
  name: skill
  steps: 24
  eval_every: 8
  save_every: 12
skill:
  style: freeform
  attempts: 4
  length_penalty: 0.0
  reflexion: false
  placebo: Read the problem with care, and check your answer.
  min_gain: 0.25
  max_characters: 2000
  executor:
    path: HuggingFaceTB/SmolLM2-135M-Instruct
    backend: native
    base_url: null
    temperature: 0.0
    max_reply_tokens: 12
  teacher:
    path: null
    backend: native
    base_url: null
    temperature: 0.0
    max_reply_tokens: 256
warm_start:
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
  aggregation: token_mean
