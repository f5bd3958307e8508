advantage: gigpo
gigpo:
  gamma: 0.95
  step_weight: 1.0
