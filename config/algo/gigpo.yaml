# GRPO, and each turn is also compared with the group's turns from the same state.
advantage: gigpo
gigpo:
  gamma: 0.95  # discount per turn, in a turn's return to go
  step_weight: 1.0  # of a turn's own advantage, beside its episode's
