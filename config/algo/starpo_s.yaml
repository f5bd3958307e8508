# @package _global_
# StarPO-S, RAGEN's stabilised recipe: only the quarter of the groups with the most reward variance, and no KL.
# Its clip is 0.2 below and 0.28 above.
algo:
  clip_low: 0.2
  clip_high: 0.28
  kl_coef: 0.0
filter:
  strategy: top_fraction
  value: 0.25
  score: std
