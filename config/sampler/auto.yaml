# vLLM where it is installed and there is a GPU, unless the run is deterministic or tiny. Otherwise native.
defaults: [native, _self_]
backend: auto
cache_share: 0.9
