# @package _global_
algo:
  surrogate: opsd
  aggregation: token_mean
