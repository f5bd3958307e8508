# Composes one algo preset with nothing else, to find which keys it sets.
defaults:
  - algo: grpo
