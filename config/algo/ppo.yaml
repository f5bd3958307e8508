# PPO: a critic values every reply token, and GAE runs across the episode's turns.
advantage: gae
critic:
  gamma: 1.0  # the discount per reply token
  lam: 1.0  # GAE's lambda, per reply token
  turn_gamma: null  # the discount per turn, which makes GAE bi-level; null is plain GAE
  warmup_steps: 0  # up to this step only the critic learns
