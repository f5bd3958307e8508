# Dr. GRPO: it divides neither by a group's standard deviation nor by an episode's length, and has no KL.
advantage: dr_grpo
aggregation: constant
kl_coef: 0.0
