# Composes one preset with nothing else, to find which keys it sets.
defaults:
  - algo: null
  - env: null
