defaults:
  - algo: null
  - env: null
