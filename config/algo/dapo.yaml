# @package _global_
# DAPO: a clip of 0.2 below and 0.28 above, a mean over all tokens, no KL, and three rounds of dynamic sampling.
algo:
  clip_low: 0.2
  clip_high: 0.28
  kl_coef: 0.0
  aggregation: token_mean
filter:
  resample_rounds: 3
