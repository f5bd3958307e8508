# GRPO that divides neither by a group's spread nor by an episode's length.
advantage: dr_grpo
aggregation: constant
kl_coef: 0.0
