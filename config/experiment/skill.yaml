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
  style: freeform  # the policy's instructions: narrative, pitfall, toy_example, freeform, or a file of your own
  attempts: 4  # the executor's attempts with each hint; a greedy executor makes only one
  length_penalty: 0.0  # the cost of a reply of rollout.max_reply_tokens tokens; it must be below 1 / attempts
  reflexion: false  # whether to train only on problems that the executor fails without a hint, and to show the policy that attempt
  placebo: Read the problem with care, and check your answer.  # a generic hint, which evaluation compares the policy's hints with
  min_gain: 0.25  # the gain in pass rate that a skill needs for mode=collect to keep it
  max_characters: 2000  # the longest skill that mode=collect keeps
  executor:
    path: HuggingFaceTB/SmolLM2-135M-Instruct  # the frozen model that gets the hints: a hub name, a folder, or an API's name for its model
    backend: native  # what runs the executor: native or vllm, in the trainer's own process, or api
    base_url: null  # the executor's address, with backend=api; the key comes from OPENAI_API_KEY
    temperature: 0.0  # the executor's temperature, in training and in evaluation
    max_reply_tokens: 12  # the most tokens in one reply of the executor
  teacher:  # with reflexion, a model whose diagnosis is shown in place of the failed attempt
    path: null  # the model that writes the diagnosis; null uses no such model
    backend: native  # what runs that model: native, vllm or api
    base_url: null  # that model's address, with backend=api
    temperature: 0.0  # that model's temperature
    max_reply_tokens: 256  # the most tokens in a diagnosis
# The warm start teaches the tags, around a guess.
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
  aggregation: token_mean  # BNPO
