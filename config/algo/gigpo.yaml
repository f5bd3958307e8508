# GiGPO: as GRPO, and each turn is also compared with the group's turns from the same state.
advantage: gigpo
gigpo:
  gamma: 0.95  # the discount per turn, in a turn's return to go
  step_weight: 1.0  # the weight of a turn's own advantage, which is added to its episode's
