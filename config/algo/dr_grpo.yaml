# Dr. GRPO: it divides neither by a group's standard deviation nor by an episode's length.
advantage: dr_grpo
aggregation: constant
kl_coef: 0.0
