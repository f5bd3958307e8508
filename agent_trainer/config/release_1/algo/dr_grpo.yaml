advantage: dr_grpo
aggregation: constant
kl_coef: 0.0
