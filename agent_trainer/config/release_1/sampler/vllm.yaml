defaults: [native, _self_]
backend: vllm
cache_mb: 8192
