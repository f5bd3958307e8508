# vLLM, which sleeps while the learner updates.
defaults: [native, _self_]
backend: vllm
cache_mb: 8192
cache_share: 0.9
