# @package _global_
# AppWorld and competition maths from two clients, with AppWorld's share falling from a half to 0.
# examples/cocktail.py starts the clients. This needs GPUs, and AppWorld's data.
defaults:
  - /demo
  - override /model: qwen25_7b
  - override /sampler: vllm
run:
  name: swarm_cocktail
  steps: 300
tasks:
  appworld:
    env: swarm
    rollout: {max_turns: 25}
    weight: 0.5
    schedule: linear
    final_weight: 0.0
    schedule_steps: 200
  maths:
    env: swarm
    rollout: {max_turns: 5}
    weight: 0.5
    schedule: linear
    final_weight: 1.0
    schedule_steps: 200
model:
  dtype: bfloat16
rollout:
  groups_per_step: 32
  max_reply_tokens: 4096
  max_context_tokens: 24576
algo:
  aggregation: sequence_mean
learner:
  recompute_activations: true
cluster:
  learners: 4
eval:
  temperature: 1.0
