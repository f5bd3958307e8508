# vLLM if it is installed and there is a GPU, and otherwise native.
# A deterministic run and the tiny model always take native.
defaults: [native, _self_]
backend: auto
cache_share: 0.9
