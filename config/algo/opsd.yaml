# @package _global_
# Self-distillation: the policy is drawn towards itself given the privileged prompt.
algo:
  surrogate: opsd
  aggregation: token_mean
