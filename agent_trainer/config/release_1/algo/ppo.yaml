advantage: gae
critic:
  gamma: 1.0
  lam: 1.0
  turn_gamma: null
  warmup_steps: 0
